#include "http1.h"

#include <llhttp.h>

#include "inject.h"

/* One direction's current message. */
struct message {
    llhttp_t parser;
    struct http_head head;
    struct end *from, *to;
    bool has_head, chunked, complete;
};

struct http1 {
    struct connection *connection;
    struct message out, back;
    /* Set while one is under way. */
    struct request request;
    /* Until its credentials are settled, its head and the start of its body wait here. */
    bool held, told_to_continue;
    struct http_head held_head;
    /* -1 if it has none. */
    int64_t held_length;
    struct evbuffer *held_body, *masked;
    bool is_old, wants_websocket, closes, answered_before;
    /* The answer's body has no length and no chunks. */
    bool ends_with_connection;
    struct refusal refusal;
};

enum {
    GO_ON = 0,
    NO_BODY = 1
};

static struct message *message_of(llhttp_t *parser) {
    return (struct message *)parser;
}

/* ---- Writing ---- */

static void put(const struct message *message, const char *text) {
    (void)evbuffer_add(message->to->out, text, strlen(text));
}

static void put_field(const struct message *message, const char *name, const char *value) {
    struct evbuffer_iovec parts[] = {
        {(char *)name, strlen(name)}, {": ", 2}, {(char *)value, strlen(value)}, {"\r\n", 2}};
    (void)evbuffer_add_iovec(message->to->out, parts, COUNT(parts));
}

/* Those that concern one hop, and those that are written afresh. */
static bool is_ours(const char *name) {
    static const char *const NAMES[] = {"connection",       "content-length",    "host",
                                        "http2-settings",   "keep-alive",        "proxy-authorization",
                                        "proxy-connection", "transfer-encoding", "upgrade"};
    for (size_t i = 0; i < COUNT(NAMES); i++)
        if ((*name | 0x20) == *NAMES[i] && strcasecmp(name, NAMES[i]) == 0)
            return true;
    return false;
}

static int check_fields(struct message *message) {
    size_t count = 0;
    FIELD_FOREACH(field, &message->head) {
        if (++count > HTTP_HEADERS_MAX)
            return http_head_refuse(&message->head, 431, "there are more than 100 headers");
        if (!*field.name || strpbrk(field.name, " \t") || strpbrk(field.value, "\r\n"))
            return http_head_refuse(&message->head, 400, "a header is malformed");
    }
    return 0;
}

static void put_fields(const struct message *message, const struct http_head *head) {
    FIELD_FOREACH(field, head)
    if (!is_ours(field.name))
        put_field(message, field.name, field.value);
}

static void put_body(const struct message *message, const void *data, size_t size) {
    if (size == 0)
        return;
    if (message->chunked)
        (void)evbuffer_add_printf(message->to->out, "%zx\r\n", size);
    (void)evbuffer_add(message->to->out, data, size);
    if (message->chunked)
        put(message, "\r\n");
}

static void put_buffer(const struct message *message, struct evbuffer *buffer) {
    size_t size = evbuffer_get_length(buffer);
    put_body(message, evbuffer_pullup(buffer, -1), size);
    (void)evbuffer_drain(buffer, size);
}

static void put_end(const struct message *message) {
    if (!message->chunked)
        return;
    put(message, "0\r\n");
    put_fields(message, &message->head);
    put(message, "\r\n");
}

/* Whether the value is that word, with nothing but space after it. */
static bool is_word(const char *value, const char *word) {
    size_t length = strlen(word);
    return value && strncasecmp(value, word, length) == 0 && !value[length + strspn(value + length, " \t")];
}

static int check_framing(struct message *message) {
    const llhttp_t *parser = &message->parser;
    const char *coding = field_only(&message->head, "transfer-encoding");
    if (parser->http_major != 1)
        return http_head_refuse(&message->head, 400, "it is not HTTP/1");
    if (coding && (!is_word(coding, "chunked") || !(parser->flags & F_CHUNKED) || parser->http_minor == 0 ||
                   parser->flags & F_CONTENT_LENGTH))
        return http_head_refuse(&message->head, 400, "its Transfer-Encoding is not chunked alone");
    message->chunked = coding;
    return check_fields(message);
}

static int64_t length_of(const llhttp_t *parser) {
    return parser->flags & F_CONTENT_LENGTH ? (int64_t)MIN(parser->content_length, INT64_MAX) : -1;
}

static void put_head(const struct message *message, const struct http_head *head, int64_t length,
                     const char *connection) {
    put_fields(message, head);
    if (length >= 0)
        (void)evbuffer_add_printf(message->to->out, "Content-Length: %jd\r\n", (intmax_t)length);
    if (message->chunked)
        put(message, "Transfer-Encoding: chunked\r\n");
    put(message, connection);
    put(message, "\r\n");
}

#define UPGRADE "Connection: Upgrade\r\nUpgrade: websocket\r\n"
#define CLOSE "Connection: close\r\n"

/* ---- What the parsers find ---- */

static int on_target(llhttp_t *parser, const char *at, size_t size) {
    return http_head_add_target(&message_of(parser)->head, at, size);
}

static int on_field(llhttp_t *parser, const char *at, size_t size) {
    return http_head_add_field(&message_of(parser)->head, at, size);
}

static int on_field_end(llhttp_t *parser) {
    return on_field(parser, "", 1);
}

/* The path in a target; and in *authority the host that it is for, which the caller frees. */
static const char *split_target(const struct message *message, char **authority) {
    const char *target = (const char *)message->head.target.data ?: "",
               *host = field_only(&message->head, "host");
    const char *absolute = strncasecmp(target, "http://", 7) == 0    ? target + 7
                           : strncasecmp(target, "https://", 8) == 0 ? target + 8
                                                                     : NULL;
    size_t length = host ? strlen(host) : 0;
    while (length > 0 && strchr(" \t", host[length - 1]))
        length--;
    /* One that names two hosts, or none where it must, names "". */
    if (absolute && (!host || strcspn(absolute, "/") != length || strncasecmp(absolute, host, length) != 0))
        length = 0;
    *authority = host || absolute || message->parser.http_minor > 0 ? xmemdup(host ?: "", length) : NULL;
    return absolute ? strchr(absolute, '/') ?: "/" : target;
}

static int on_request_head(llhttp_t *parser) {
    struct http1 *http = parser->data;
    struct message *message = &http->out;
    AUTO_FREE char *authority = NULL;
    if (check_framing(message) < 0)
        return -1;
    http->request = (struct request){xstrdup(llhttp_method_name(parser->method)),
                                     xstrdup(split_target(message, &authority))};
    if (request_admit(http->connection, &http->request, authority, &http->refusal) < 0)
        return -1;
    http->wants_websocket = TAKE_AS(parser->upgrade, 0) && parser->method == HTTP_GET &&
                            is_word(field_only(&message->head, "upgrade"), "websocket");
    http->is_old = parser->http_minor == 0;
    http->closes = http->is_old || !llhttp_should_keep_alive(parser);
    http->held = message->has_head = true;
    http->told_to_continue = false;
    http->held_length = length_of(parser);
    /* Trailers are collected in their place. */
    http->held_head.fields = TAKE_AS(message->head.fields, (struct bytes){0});
    return GO_ON;
}

static bool is_interim(const struct message *message) {
    return message->parser.status_code < 200 && message->parser.status_code != 101;
}

static int on_response_head(llhttp_t *parser) {
    struct http1 *http = parser->data;
    struct message *message = &http->back;
    int status = parser->status_code;
    if (check_framing(message) < 0)
        return -1;
    if (status < 100 || status > 999 || (http->is_old && message->chunked) ||
        (status == 101 &&
         !(http->wants_websocket && is_word(field_only(&message->head, "upgrade"), "websocket"))))
        return http_head_refuse(&message->head, 0, "it does not answer what was asked");
    bool no_body = status < 200 || status == 204 || status == 304 || streq(http->request.method, "HEAD");
    http->ends_with_connection = !no_body && !message->chunked && !(parser->flags & F_CONTENT_LENGTH);
    parser->upgrade = 0;
    int was_compressed =
        injection_screen(http->connection->injection, &message->head, status, !no_body, &http->refusal);
    if (was_compressed < 0)
        return -1;
    /* Its new length is not known before its end. A client without chunks has the connection closed anyway.
     */
    message->chunked |= was_compressed && !no_body && !http->is_old && !http->ends_with_connection;
    if (!is_interim(message))
        http->closes |= http->ends_with_connection || (status >= 300 && !http->out.complete) ||
                        parser->flags & F_CONNECTION_CLOSE ||
                        (parser->http_minor == 0 && !(parser->flags & F_CONNECTION_KEEP_ALIVE));
    (void)evbuffer_add_printf(message->to->out, "HTTP/1.1 %d %s\r\n", status,
                              (const char *)message->head.target.data ?: "");
    put_head(message, &message->head, was_compressed ? -1 : length_of(parser),
             status == 101                   ? UPGRADE
             : http->closes && status >= 200 ? CLOSE
                                             : "");
    message->has_head = true;
    message->head.fields.size = 0;
    message->chunked &= !no_body;
    return no_body ? NO_BODY : GO_ON;
}

/* NULL unless it is an answer that must be masked. */
static struct mask *mask_of(const struct http1 *http, const struct message *message) {
    return message == &http->back && http->connection->injection ? &http->connection->injection->mask : NULL;
}

/* NULL unless it is an answer that is being decompressed. */
static struct decoder *decoder_of(const struct http1 *http, const struct message *message) {
    return mask_of(http, message) ? http->connection->injection->decoder : NULL;
}

static bool is_decoding(const struct http1 *http, const struct message *message) {
    return decoder_of(http, message) && !decoder_is_drained(decoder_of(http, message));
}

static int on_body(llhttp_t *parser, const char *at, size_t size) {
    const struct http1 *http = parser->data;
    const struct message *message = message_of(parser);
    if (http->held)
        return evbuffer_add(http->held_body, at, size);
    if (decoder_of(http, message)) {
        decoder_feed(decoder_of(http, message), at, size);
    } else if (mask_of(http, message)) {
        mask_feed(mask_of(http, message), at, size, http->masked);
        put_buffer(message, http->masked);
    } else {
        put_body(message, at, size);
    }
    return 0;
}

static void flush_mask(const struct http1 *http) {
    if (!mask_of(http, &http->back))
        return;
    mask_flush(mask_of(http, &http->back), http->masked);
    put_buffer(&http->back, http->masked);
}

static void end_answer(struct http1 *http) {
    flush_mask(http);
    injection_mask_trailers(http->connection->injection, &http->back.head);
    put_end(&http->back);
}

static int on_complete(llhttp_t *parser) {
    struct http1 *http = parser->data;
    struct message *message = message_of(parser);
    if (check_fields(message) < 0)
        return -1;
    if (message == &http->out && !http->held)
        put_end(message);
    else if (message == &http->back && !decoder_of(http, message))
        end_answer(http);
    message->complete = true;
    return HPE_PAUSED;
}

static void await(struct http1 *http, struct message *message) {
#define SHARED                                                                                               \
    .on_header_field = on_field, .on_header_field_complete = on_field_end, .on_header_value = on_field,      \
    .on_header_value_complete = on_field_end, .on_body = on_body, .on_message_complete = on_complete
    static const llhttp_settings_t REQUEST = {SHARED, .on_url = on_target,
                                              .on_headers_complete = on_request_head},
                                   RESPONSE = {SHARED, .on_status = on_target,
                                               .on_headers_complete = on_response_head};
    bool is_request = message == &http->out;
    http_head_done(&message->head);
    message->has_head = message->chunked = message->complete = false;
    llhttp_init(&message->parser, is_request ? HTTP_REQUEST : HTTP_RESPONSE,
                is_request ? &REQUEST : &RESPONSE);
    message->parser.data = http;
}

/* ---- Running ---- */

/* The middle of a body of known length goes on as it is, so it is moved, not parsed and copied. */
static bool move_body(const struct http1 *http, struct message *message) {
    size_t size = evbuffer_get_length(message->from->in);
    if (!message->has_head || !(message->parser.flags & F_CONTENT_LENGTH) || message->chunked || http->held ||
        mask_of(http, message) || size < END_SMALL_READ || size >= message->parser.content_length)
        return false;
    message->parser.content_length -= size;
    return evbuffer_add_buffer(message->to->out, message->from->in) == 0;
}

/* 1 if it has taken any input, and -1 if that was bad. */
static int feed(const struct http1 *http, struct message *message) {
    int fed = 0;
    for (size_t size;
         !message->complete && end_has_room(message->to) && !is_decoding(http, message) &&
         evbuffer_get_length(http->held_body) <= FORM_MAX && evbuffer_get_length(message->from->in);
         fed = 1) {
        if (move_body(http, message))
            continue;
        size = evbuffer_get_contiguous_space(message->from->in) ?: 1;
        const char *data = (const char *)evbuffer_pullup(message->from->in, (ssize_t)size);
        llhttp_errno_t result = http_head_scan(&message->head, data, size) < 0
                                    ? HPE_USER
                                    : llhttp_execute(&message->parser, data, size);
        if (result != HPE_OK && result != HPE_PAUSED)
            return -1;
        (void)evbuffer_drain(message->from->in,
                             result == HPE_OK ? size
                                              : (size_t)(llhttp_get_error_pos(&message->parser) - data));
    }
    return fed;
}

/* 1 if it has moved a compressed answer on, and -1 if that is damaged. It ends the answer too. */
static int decode(struct http1 *http) {
    struct injection *injection = http->connection->injection;
    struct message *message = &http->back;
    int moved = 0;
    for (; is_decoding(http, message) && end_has_room(message->to); moved = 1) {
        if (injection_decode(injection, http->masked) < 0)
            return -1;
        put_buffer(message, http->masked);
    }
    if (!decoder_of(http, message) || is_decoding(http, message) || !message->complete)
        return moved;
    if (!decoder_is_whole(injection->decoder))
        return -1;
    decoder_free(TAKE(injection->decoder));
    end_answer(http);
    return 1;
}

static const char *fault_of(const struct message *message) {
    return message->head.refusal ?: llhttp_get_error_reason(&message->parser) ?: "it is malformed";
}

/* Once the origin's answer has begun, all that can be done is to cut it short. */
static bool refuse(struct http1 *http) {
    const struct refusal *refusal = &http->refusal;
    bool to_head = http->request.method && streq(http->request.method, "HEAD");
    if (!http->back.has_head)
        (void)evbuffer_add_printf(
            http->back.to->out,
            "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n" REFUSAL_HEADER
            ": %s\r\n" CLOSE "\r\n%s",
            refusal->status, http_reason(refusal->status), strlen(refusal->text), refusal_kind(refusal),
            to_head ? "" : refusal->text);
    return connection_finish(http->connection, http->back.has_head ? ENDING_CUT : ENDING_CLEAN);
}

/* 1 if the request has now been sent on, and -1 if it is refused. */
static int release(struct http1 *http) {
    struct connection *connection = http->connection;
    const struct message *message = &http->out;
    struct outgoing outgoing = {&http->request, &http->held_head, http->held_body, message->complete};
    enum readiness readiness = inject(connection, outgoing, &connection->injection, &http->refusal);
    if (readiness == INJECT_AWAITS_BODY && is_word(field_only(&http->held_head, "expect"), "100-continue") &&
        !http->is_old && !TAKE_AS(http->told_to_continue, true))
        put(&http->back, "HTTP/1.1 100 Continue\r\n\r\n");
    if (readiness != INJECT_DONE)
        return readiness == INJECT_REFUSED ? -1 : 0;
    const struct injection *injection = connection->injection;
    if (injection && injection->changed_body && !message->chunked)
        http->held_length = (int64_t)evbuffer_get_length(http->held_body);
    put(message, http->request.method);
    put(message, " ");
    put(message, injection && injection->path ? injection->path : http->request.path);
    put(message, http->is_old ? " HTTP/1.0\r\n" : " HTTP/1.1\r\n");
    put_field(message, "Host", request_authority(connection).text);
    put_head(message, &http->held_head, http->held_length,
             http->wants_websocket ? UPGRADE
             : http->closes        ? CLOSE
                                   : "");
    head_wipe(&http->held_head);
    put_buffer(message, http->held_body);
    if (message->complete)
        put_end(message);
    http->held = false;
    return 1;
}

/* An origin may accept a request before it has read all of it. */
static bool is_still_uploading(const struct http1 *http) {
    const struct connection *connection = http->connection;
    return http->back.parser.status_code / 100 == 2 && !connection->origin.shut &&
           !connection->origin.ended &&
           (evbuffer_get_length(connection->origin.out) ||
            (!http->out.complete && !end_is_drained(&connection->guest)));
}

static bool after_response(struct http1 *http) {
    struct connection *connection = http->connection;
    bool interim = is_interim(&http->back), upgraded = http->back.parser.status_code == 101;
    await(http, &http->back);
    if (interim)
        return true;
    if (upgraded && http->out.complete) {
        connection->websocket_path = TAKE(http->request.path);
        if (connection->injection)
            connection->injection->mask.framing = FRAMING_WEBSOCKET;
        return connection_splice(connection);
    }
    injection_free(TAKE(connection->injection));
    if (http->closes || !http->out.complete)
        return connection_finish(connection, ENDING_CLEAN);
    await(http, &http->out);
    request_done(&http->request);
    return http->answered_before = true;
}

/* The origin has gone during a body, which is whole only if it was to end with the connection. */
static bool finish_body(struct http1 *http) {
    enum ending ending = end_ending(&http->connection->origin);
    const struct mask *mask = mask_of(http, &http->back);
    const struct decoder *decoder = decoder_of(http, &http->back);
    if (decoder && !(http->ends_with_connection && decoder_is_whole(decoder)))
        ending = ENDING_CUT;
    /* By closing first, a client could choose where an origin that sends no alert breaks off. */
    bool is_doubtful = ending == ENDING_NO_ALERT && http->connection->origin.shut_by_us;
    if (ending != ENDING_CUT && !is_doubtful && http->ends_with_connection)
        flush_mask(http);
    return connection_finish(http->connection, mask && mask_is_holding(mask) ? ENDING_CUT : ending);
}

static bool after_origin(struct http1 *http) {
    struct connection *connection = http->connection;
    if (http->back.has_head)
        return finish_body(http);
    /* A client expects that of a connection that it has used before, and tries a new one. */
    if (http->answered_before && http->back.head.size == 0)
        return connection_finish(connection, end_ending(&connection->origin));
    error_set(&connection->trouble, -ECONNRESET, "it closed the connection without an answer");
    refusal_for_trouble(connection, &http->refusal);
    return refuse(http);
}

static bool step(struct connection *connection) {
    struct http1 *http = connection->state;
    if (connection->guest.broken)
        return connection_abort(connection);
    int sent = feed(http, &http->out);
    if (sent < 0 && !http->refusal.status)
        refusal_set(&http->refusal, http->out.head.status ?: 400, "the request is malformed: %s",
                    fault_of(&http->out));
    else if (sent >= 0 && http->request.method && connection->trouble.code < 0)
        refusal_for_trouble(connection, &http->refusal);
    else if (sent >= 0 && http->held)
        sent |= release(http);
    if (http->refusal.status)
        return refuse(http);
    if (!http->request.method) {
        /* With no request there is nothing for the origin to say. */
        bool origin_gone = connection_has_origin(connection) &&
                           (connection->origin.ended || evbuffer_get_length(connection->origin.in));
        return end_is_drained(&connection->guest) || origin_gone ? connection_finish(connection, ENDING_CLEAN)
                                                                 : sent;
    }
    if (http->held)
        return end_is_drained(&connection->guest) && !http->out.complete ? connection_abort(connection)
                                                                         : sent;

    int received = feed(http, &http->back);
    if (received < 0 && !http->refusal.status)
        refusal_set(&http->refusal, 502, "the origin's answer is malformed: %s", fault_of(&http->back));
    if (received < 0)
        return refuse(http);
    int decoded = decode(http);
    if (decoded < 0)
        return connection_finish(connection, ENDING_CUT);
    received |= decoded;
    bool has_more = is_decoding(http, &http->back);
    if (http->back.complete && !has_more)
        return is_still_uploading(http) ? sent || received : after_response(http);
    if (end_is_drained(&connection->origin) && !has_more)
        return after_origin(http);
    /* The origin is told that the client has finished or gone, and may still answer. */
    if (end_is_drained(&connection->guest))
        sent |= end_shut(&connection->origin, true);
    return connection->guest.shut ? connection_abort(connection) : sent || received;
}

static bool permitted(const struct connection *connection) {
    return request_permitted(connection, &((const struct http1 *)connection->state)->request);
}

static void done(void *arg) {
    struct http1 *http = arg;
    http_head_done(&http->out.head);
    http_head_done(&http->back.head);
    http_head_done(&http->held_head);
    evbuffer_free(http->held_body);
    evbuffer_free(http->masked);
    request_done(&http->request);
}

bool http1_start(struct connection *connection) {
    static const struct protocol HTTP1 = {step, permitted, done};
    connection_become(connection, &HTTP1, sizeof(struct http1));
    struct http1 *http = connection->state;
    *http = (struct http1){connection,
                           {.from = &connection->guest, .to = &connection->origin},
                           {.from = &connection->origin, .to = &connection->guest},
                           .held_body = checked(evbuffer_new()),
                           .masked = checked(evbuffer_new())};
    await(http, &http->out);
    await(http, &http->back);
    return true;
}
