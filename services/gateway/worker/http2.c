#include "http2.h"

#include <nghttp2/nghttp2.h>
#include <utlist.h>

#include "inject.h"

enum side_name {
    GUEST,
    ORIGIN
};

enum {
    STREAMS_MAX = 128,
    /* Those that the guest has reset last until the origin has been told. */
    EXCHANGES_MAX = 2 * STREAMS_MAX,
    STREAM_WINDOW = 2 * FORM_MAX,
    CONNECTION_WINDOW = 8 << 20,
    QUEUED_FRAMES_MAX = 1024,
    FIELDS_MAX = HTTP_HEADERS_MAX + INJECTED_MAX + 8,
};

/* One side's stream, and what has come on it. */
struct half {
    int32_t id;
    bool open, has_head, ended;
    /* Its head, and then its trailers. */
    struct http_head head;
    struct evbuffer *data;
};

struct exchange {
    struct half halves[2];
    struct request request;
    /* Until its credentials are settled, its head waits here. */
    bool held;
    struct http_head held_head;
    struct injection *injection;
    /* The gateway answers it. */
    bool refused;
    struct exchange *prev, *next;
};

struct side {
    enum side_name name;
    /* The origin's is NULL once that has gone. */
    nghttp2_session *session;
    struct end *end;
    struct http2 *http;
};

struct http2 {
    struct connection *connection;
    struct side sides[2];
    struct exchange *exchanges;
    size_t count;
    bool leaving;
};

static nghttp2_session *session_of(const struct http2 *http, int side) {
    return http->sides[side].session;
}

/* ---- Exchanges ---- */

static void discard(const struct http2 *http, struct exchange *exchange, int from) {
    struct half *half = &exchange->halves[from];
    size_t size = evbuffer_get_length(half->data);
    (void)evbuffer_drain(half->data, size);
    if (size && session_of(http, from) && half->id)
        (void)nghttp2_session_consume_stream(session_of(http, from), half->id, size);
}

static void exchange_free(struct http2 *http, struct exchange *exchange) {
    DL_DELETE(http->exchanges, exchange);
    http->count--;
    for (int side = GUEST; side <= ORIGIN; side++) {
        discard(http, exchange, side);
        http_head_done(&exchange->halves[side].head);
        evbuffer_free(exchange->halves[side].data);
    }
    head_wipe(&exchange->held_head);
    injection_free(exchange->injection);
    request_done(&exchange->request);
    free(exchange);
}

struct field_list {
    nghttp2_nv items[FIELDS_MAX];
    size_t count;
};

static void list_add(struct field_list *list, const char *name, const char *value) {
    list->items[list->count++] = (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value)};
}

/* With `regular_only`, those that say where a request goes are left out. */
static void list_add_all(struct field_list *list, const struct http_head *head, bool regular_only) {
    FIELD_FOREACH(field, head)
    if (!regular_only ||
        (*field.name != ':' && !streq(field.name, "host") && !streq(field.name, "proxy-authorization")))
        list_add(list, field.name, field.value);
}

/* NULL unless that side sends an answer that is being decompressed. */
static struct decoder *decoder_of(const struct exchange *exchange, int from) {
    return from == ORIGIN && exchange->injection && !exchange->refused ? exchange->injection->decoder : NULL;
}

/*
 * Decompresses until more than `wanted` bytes wait for the guest, or the input runs out. Returns how much of
 * the origin's data that took, or -1 if the body is damaged.
 */
static ssize_t decode(struct exchange *exchange, size_t wanted) {
    struct injection *injection = exchange->injection;
    const struct decoder *decoder = injection->decoder;
    const struct half *half = &exchange->halves[ORIGIN];
    size_t backlog = decoder_backlog(decoder);
    while (!decoder_is_drained(decoder) && evbuffer_get_length(half->data) <= wanted)
        if (injection_decode(injection, half->data) < 0)
            return -1;
    if (half->ended && decoder_is_drained(decoder)) {
        if (!decoder_is_whole(decoder))
            return -1;
        mask_flush(&injection->mask, half->data);
    }
    return (ssize_t)(backlog - decoder_backlog(decoder));
}

/* Gives `to`'s session the data that has come from the other side. */
static ssize_t provide(nghttp2_session *session, int32_t id, uint8_t *out, size_t room, uint32_t *flags,
                       nghttp2_data_source *source, void *arg) {
    const struct side *to = arg;
    struct exchange *exchange = source->ptr;
    struct half *from = &exchange->halves[!to->name];
    /* The sender's window counts the bytes as it sent them. */
    ssize_t taken = decoder_of(exchange, !to->name) ? decode(exchange, room)
                                                    : (ssize_t)MIN(evbuffer_get_length(from->data), room);
    if (taken < 0)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    int size = evbuffer_remove(from->data, out, room);
    if (taken > 0 && from->id && session_of(to->http, !to->name))
        (void)nghttp2_session_consume_stream(session_of(to->http, !to->name), from->id, taken);
    if (!from->ended || evbuffer_get_length(from->data))
        return size > 0 ? size : NGHTTP2_ERR_DEFERRED;
    struct field_list trailers;
    trailers.count = 0;
    list_add_all(&trailers, &from->head, true);
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (trailers.count && nghttp2_submit_trailer(session, id, trailers.items, trailers.count) == 0)
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
    return size;
}

static void reset(const struct http2 *http, const struct exchange *exchange, int side, uint32_t code) {
    if (exchange->halves[side].open)
        (void)nghttp2_submit_rst_stream(session_of(http, side), NGHTTP2_FLAG_NONE, exchange->halves[side].id,
                                        code);
}

/* New requests are to go to a new connection. */
static void leave(struct http2 *http) {
    nghttp2_session *session = session_of(http, GUEST);
    if (!TAKE_AS(http->leaving, true))
        (void)nghttp2_submit_goaway(session, NGHTTP2_FLAG_NONE,
                                    nghttp2_session_get_last_proc_stream_id(session), NGHTTP2_NO_ERROR, NULL,
                                    0);
}

static void refuse(struct http2 *http, struct exchange *exchange, const struct refusal *refusal) {
    struct half *answer = &exchange->halves[ORIGIN];
    char status[8];
    FORMAT(status, "%d", refusal->status);
    struct field_list fields = {0};
    list_add(&fields, ":status", status);
    list_add(&fields, "content-type", "text/plain");
    list_add(&fields, REFUSAL_HEADER, refusal_kind(refusal));
    discard(http, exchange, GUEST);
    http_head_done(&answer->head);
    answer->id = 0;
    exchange->held = false;
    answer->has_head = answer->ended = exchange->refused = true;
    if (!streq(exchange->request.method, "HEAD"))
        (void)evbuffer_add(answer->data, refusal->text, strlen(refusal->text));
    (void)nghttp2_submit_response(session_of(http, GUEST), exchange->halves[GUEST].id, fields.items,
                                  fields.count, &(nghttp2_data_provider){{.ptr = exchange}, provide});
    if (http->connection->trouble.code < 0)
        leave(http);
}

static void take_request(struct http2 *http, struct exchange *exchange) {
    struct half *half = &exchange->halves[GUEST];
    const char *host = field_only(&half->head, "host"),
               *authority = field_only(&half->head, ":authority") ?: host;
    exchange->request = (struct request){xstrdup(field_only(&half->head, ":method") ?: ""),
                                         xstrdup(field_only(&half->head, ":path") ?: "")};
    struct refusal refusal;
    if (request_admit(http->connection, &exchange->request,
                      !authority || (host && strcasecmp(host, authority) != 0) ? "" : authority,
                      &refusal) < 0) {
        refuse(http, exchange, &refusal);
        return;
    }
    exchange->held = true;
    exchange->held_head.fields = TAKE_AS(half->head.fields, (struct bytes){0});
}

/* Returns whether it is no longer held. */
static bool release(struct http2 *http, struct exchange *exchange) {
    const struct half *half = &exchange->halves[GUEST];
    struct refusal refusal;
    struct outgoing outgoing = {&exchange->request, &exchange->held_head, half->data, half->ended};
    enum readiness readiness = http->connection->trouble.code < 0
                                   ? refusal_for_trouble(http->connection, &refusal)
                                   : inject(http->connection, outgoing, &exchange->injection, &refusal);
    if (readiness == INJECT_REFUSED)
        refuse(http, exchange, &refusal);
    if (readiness != INJECT_DONE)
        return !exchange->held;
    const struct injection *injection = exchange->injection;
    if (injection && injection->changed_body) {
        char length[24];
        FORMAT(length, "%zu", evbuffer_get_length(half->data));
        fields_replace(&exchange->held_head, &(struct field){"content-length", length}, 1);
    }
    bool is_bare = half->ended && !evbuffer_get_length(half->data) && !half->head.fields.size;
    struct authority normal = request_authority(http->connection);
    struct field_list fields;
    fields.count = 0;
    list_add(&fields, ":method", exchange->request.method);
    list_add(&fields, ":scheme", http->connection->secure ? "https" : "http");
    list_add(&fields, ":authority", normal.text);
    list_add(&fields, ":path", injection && injection->path ? injection->path : exchange->request.path);
    list_add_all(&fields, &exchange->held_head, true);
    int32_t id = !session_of(http, ORIGIN)
                     ? -1
                     : nghttp2_submit_request(
                           session_of(http, ORIGIN), NULL, fields.items, fields.count,
                           is_bare ? NULL : &(nghttp2_data_provider){{.ptr = exchange}, provide}, exchange);
    exchange->halves[ORIGIN].id = MAX(id, 0);
    exchange->halves[ORIGIN].open = id > 0;
    if (id < 0) {
        reset(http, exchange, GUEST, NGHTTP2_REFUSED_STREAM);
        leave(http);
    }
    head_wipe(&exchange->held_head);
    exchange->held = false;
    return true;
}

/* Returns whether it was the final one. */
static bool take_response(struct http2 *http, struct exchange *exchange) {
    struct half *half = &exchange->halves[ORIGIN];
    const struct half *guest = &exchange->halves[GUEST];
    struct refusal refusal;
    int status = (int)strtol(field_only(&half->head, ":status") ?: "", NULL, 10);
    bool final = status >= 200;
    if (injection_screen(exchange->injection, &half->head, status, final && !half->ended, &refusal) < 0) {
        reset(http, exchange, ORIGIN, NGHTTP2_CANCEL);
        refuse(http, exchange, &refusal);
        return true;
    }
    struct field_list fields;
    fields.count = 0;
    list_add_all(&fields, &half->head, false);
    if (guest->open && final)
        (void)nghttp2_submit_response(session_of(http, GUEST), guest->id, fields.items, fields.count,
                                      half->ended ? NULL
                                                  : &(nghttp2_data_provider){{.ptr = exchange}, provide});
    else if (guest->open)
        (void)nghttp2_submit_headers(session_of(http, GUEST), NGHTTP2_FLAG_NONE, guest->id, NULL,
                                     fields.items, fields.count, NULL);
    return final;
}

/* ---- What the sessions find ---- */

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *arg) {
    struct http2 *http = ((struct side *)arg)->http;
    if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    if (http->count == EXCHANGES_MAX)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    struct exchange *exchange = NEW(struct exchange);
    exchange->halves[GUEST] = (struct half){frame->hd.stream_id, true, .data = checked(evbuffer_new())};
    exchange->halves[ORIGIN].data = checked(evbuffer_new());
    DL_APPEND(http->exchanges, exchange);
    http->count++;
    return nghttp2_session_set_stream_user_data(session, frame->hd.stream_id, exchange);
}

/* nghttp2 has checked that both are text, and has put a NUL after each. */
static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags, void *arg) {
    struct exchange *exchange = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    if (exchange && exchange->refused)
        return 0;
    struct http_head *head = exchange ? &exchange->halves[((struct side *)arg)->name].head : NULL;
    /* Here `size` counts the fields. */
    if (head && (++head->size > HTTP_HEADERS_MAX ||
                 http_head_add_field(head, (const char *)name, name_size + 1) < 0 ||
                 http_head_add_field(head, (const char *)value, value_size + 1) < 0))
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    return 0;
}

static void resume(const struct http2 *http, const struct exchange *exchange, int side) {
    if (exchange->halves[side].open)
        (void)nghttp2_session_resume_data(session_of(http, side), exchange->halves[side].id);
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *arg) {
    const struct side *side = arg;
    struct exchange *exchange = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    if (frame->hd.type == NGHTTP2_GOAWAY && side->name == ORIGIN)
        leave(side->http);
    if (!exchange || (exchange->refused && side->name == ORIGIN) ||
        (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    struct half *half = &exchange->halves[side->name];
    half->ended = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (frame->hd.type == NGHTTP2_HEADERS && !half->has_head) {
        if (side->name == GUEST)
            take_request(side->http, exchange);
        half->has_head = side->name == GUEST || take_response(side->http, exchange);
        http_head_done(&half->head);
    } else if (half->ended) {
        if (side->name == ORIGIN && exchange->injection) {
            if (!decoder_of(exchange, ORIGIN))
                mask_flush(&exchange->injection->mask, half->data);
            injection_mask_trailers(exchange->injection, &half->head);
        }
        resume(side->http, exchange, !side->name);
    }
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data, size_t size,
                   void *arg) {
    const struct side *side = arg;
    struct exchange *exchange = nghttp2_session_get_stream_user_data(session, id);
    (void)nghttp2_session_consume_connection(session, size);
    if (!exchange || exchange->refused || !(exchange->halves[!side->name].open || exchange->held))
        return nghttp2_session_consume_stream(session, id, size);
    if (decoder_of(exchange, side->name))
        decoder_feed(exchange->injection->decoder, data, size);
    else if (side->name == ORIGIN && exchange->injection)
        mask_feed(&exchange->injection->mask, data, size, exchange->halves[ORIGIN].data);
    else
        (void)evbuffer_add(exchange->halves[side->name].data, data, size);
    resume(side->http, exchange, !side->name);
    return 0;
}

/* What has come whole is still delivered, unless the guest has called it off. */
static void close_half(struct http2 *http, struct exchange *exchange, int side, uint32_t code) {
    exchange->halves[side].open = false;
    discard(http, exchange, !side);
    if (!exchange->halves[!side].open)
        exchange_free(http, exchange);
    else if (!exchange->halves[side].ended || (side == GUEST && (code || !exchange->halves[ORIGIN].ended)))
        reset(http, exchange, !side, code ?: NGHTTP2_CANCEL);
}

static int on_close(nghttp2_session *session, int32_t id, uint32_t code, void *arg) {
    const struct side *side = arg;
    struct exchange *exchange = nghttp2_session_get_stream_user_data(session, id);
    (void)nghttp2_session_set_stream_user_data(session, id, NULL);
    if (exchange)
        close_half(side->http, exchange, side->name, code);
    return 0;
}

/* ---- Running ---- */

static void lose_origin(struct http2 *http) {
    struct connection *connection = http->connection;
    struct refusal refusal;
    struct exchange *exchange, *next;
    bool was_reached = connection->trouble.code == 0;
    nghttp2_session_del(TAKE(http->sides[ORIGIN].session));
    end_close(&connection->origin);
    if (was_reached)
        refusal_set(&refusal, 502, "the origin closed the connection without an answer");
    else
        refusal_for_trouble(connection, &refusal);
    DL_FOREACH_SAFE (http->exchanges, exchange, next) {
        if (exchange->halves[ORIGIN].open && !exchange->halves[ORIGIN].has_head &&
            exchange->halves[GUEST].open)
            refuse(http, exchange, &refusal);
        if (exchange->halves[ORIGIN].open)
            close_half(http, exchange, ORIGIN, NGHTTP2_INTERNAL_ERROR);
    }
    /* Otherwise the first request is waited for, to tell it why. */
    if (was_reached)
        leave(http);
}

static bool is_congested(const struct http2 *http) {
    for (int side = GUEST; side <= ORIGIN; side++)
        if (session_of(http, side) &&
            nghttp2_session_get_outbound_queue_size(session_of(http, side)) > QUEUED_FRAMES_MAX)
            return true;
    return false;
}

/* 1 if any byte has moved, and -1 once the session is over. */
static int run(const struct side *side) {
    struct end *end = side->end;
    int moved = 0;
    for (size_t size; evbuffer_get_length(end->in) && !is_congested(side->http); moved = 1) {
        size = evbuffer_get_contiguous_space(end->in) ?: 1;
        if (nghttp2_session_mem_recv(side->session, evbuffer_pullup(end->in, (ssize_t)size), size) < 0)
            return -1;
        (void)evbuffer_drain(end->in, size);
    }
    const uint8_t *data;
    for (ssize_t size; end_has_room(end) && (size = nghttp2_session_mem_send(side->session, &data));
         moved = 1)
        if (size < 0 || evbuffer_add(end->out, data, size) < 0)
            return -1;
    bool is_idle = !nghttp2_session_want_read(side->session) && !nghttp2_session_want_write(side->session);
    return is_idle || (end->ended && !evbuffer_get_length(end->in)) ? -1 : moved;
}

static bool step(struct connection *connection) {
    struct http2 *http = connection->state;
    int moved = run(&http->sides[GUEST]);
    if (moved < 0 || connection->guest.broken)
        return connection_finish(connection, ENDING_CLEAN);
    struct exchange *exchange;
    DL_FOREACH (http->exchanges, exchange)
        moved |= exchange->held && release(http, exchange);
    int answered = session_of(http, ORIGIN) ? run(&http->sides[ORIGIN]) : 0;
    if (answered < 0)
        lose_origin(http);
    return moved || answered;
}

static bool permitted(const struct connection *connection) {
    const struct exchange *exchange;
    DL_FOREACH (((const struct http2 *)connection->state)->exchanges, exchange)
        if (!exchange->refused &&
            (!request_permitted(connection, &exchange->request) || !injection_permitted(exchange->injection)))
            return false;
    return true;
}

static void done(void *arg) {
    struct http2 *http = arg;
    nghttp2_session_del(TAKE(http->sides[GUEST].session));
    nghttp2_session_del(TAKE(http->sides[ORIGIN].session));
    while (http->exchanges)
        exchange_free(http, http->exchanges);
}

static void open_session(struct side *side) {
    const nghttp2_settings_entry settings[] = {{NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, STREAMS_MAX},
                                               {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW},
                                               {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, HTTP_HEAD_MAX},
                                               {NGHTTP2_SETTINGS_ENABLE_PUSH, 0}};
    nghttp2_session_callbacks *callbacks;
    nghttp2_option *options;
    if (nghttp2_session_callbacks_new(&callbacks) != 0 || nghttp2_option_new(&options) != 0)
        abort();
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    nghttp2_option_set_no_auto_window_update(options, 1);
    nghttp2_option_set_no_closed_streams(options, 1);
    if ((side->name == GUEST ? nghttp2_session_server_new2
                             : nghttp2_session_client_new2)(&side->session, callbacks, side, options) != 0)
        abort();
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
    /* Only a client has a say on push. */
    (void)nghttp2_submit_settings(side->session, NGHTTP2_FLAG_NONE, settings,
                                  COUNT(settings) - (side->name == GUEST));
    (void)nghttp2_session_set_local_window_size(side->session, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW);
}

bool http2_start(struct connection *connection) {
    static const struct protocol HTTP2 = {step, permitted, done};
    connection_become(connection, &HTTP2, sizeof(struct http2));
    struct http2 *http = connection->state;
    *http = (struct http2){
        connection, {{GUEST, NULL, &connection->guest, http}, {ORIGIN, NULL, &connection->origin, http}}};
    open_session(&http->sides[GUEST]);
    open_session(&http->sides[ORIGIN]);
    return true;
}
