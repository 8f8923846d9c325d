#include "stream/stream.h"

#include <uthash.h>
#include <utlist.h>

#include "base/id.h"
#include "model/wire_error.h"

/* Each can cost a whole window, and the peer only a packet. */
enum {
    RESENDS_PER_TICK = 4,
    /* A window grows to this part of the budget that others have left, so there is always some for the next.
     */
    BUDGET_SHARE = 4
};

struct message {
    uint64_t offset;
    size_t size;
    struct message *prev, *next;
    uint8_t data[];
};

struct stream {
    uint64_t id;
    struct stream_table *table;
    void *link;
    const struct stream_handler *handler;
    void *ctx;

    /* Outbound: acknowledged <= the offset of `unsent` <= end. */
    struct message *queue, *unsent;
    uint64_t acknowledged, end, peer_limit;
    /* How much may be unacknowledged, and the most credit that the other end has ever given. */
    size_t send_window, peer_window;
    /* Inbound. The other end has been told of `reported`. */
    uint64_t received, reported, limit;
    size_t receive_window;

    unsigned silent_ticks, resends;
    bool is_caller, heard, held, asked_resend, was_blocked;
    UT_hash_handle hh;
};

static struct stream *find(struct stream_table *table, uint64_t id) {
    struct stream *stream;
    HASH_FIND(hh, table->streams, &id, sizeof id, stream);
    return stream;
}

static void on_tick(void *table) {
    stream_table_tick(table);
}

/* The windows of a table without a budget are full from the start, and never change. */
static void widen(const struct stream_table *table, size_t *window, size_t *lent) {
    if (!table->budget)
        return;
    size_t own = *window - STREAM_WINDOW_MIN, left = table->budget - (*lent - own);
    size_t more = MIN(MAX(left / BUDGET_SHARE, own), STREAM_WINDOW - STREAM_WINDOW_MIN) - own;
    *window += more;
    *lent += more;
}

static void narrow(const struct stream_table *table, size_t *window, size_t *lent) {
    if (table->budget)
        *lent -= TAKE_AS(*window, STREAM_WINDOW_MIN) - STREAM_WINDOW_MIN;
}

static struct stream *add(struct stream_table *table, uint64_t id, bool is_caller) {
    size_t own = table->budget ? STREAM_WINDOW_MIN : STREAM_WINDOW;
    size_t theirs = is_caller ? STREAM_WINDOW_MIN : STREAM_WINDOW;
    struct stream *stream = NEW(struct stream);
    *stream = (struct stream){.id = id,
                              .table = table,
                              .is_caller = is_caller,
                              .send_window = own,
                              .receive_window = own,
                              .limit = own,
                              .peer_window = theirs,
                              .peer_limit = theirs};
    if (!table->streams)
        watch_every(&table->ticker, STREAM_TICK_MS, on_tick, table);
    HASH_ADD(hh, table->streams, id, sizeof id, stream);
    return stream;
}

static void destroy(struct stream *stream) {
    struct stream_table *table = stream->table;
    narrow(table, &stream->send_window, &table->lent_for_sending);
    narrow(table, &stream->receive_window, &table->lent_for_receiving);
    HASH_DEL(table->streams, stream);
    if (!table->streams)
        watch_stop(&table->ticker);
    struct message *message, *next;
    DL_FOREACH_SAFE (stream->queue, message, next)
        free(message);
    free(stream);
}

static void end_with(struct stream *stream, const struct error *err) {
    const struct stream_handler *handler = stream->handler;
    void *ctx = stream->ctx;
    destroy(stream);
    if (handler && handler->closed)
        handler->closed(ctx, err);
}

Berth__Packet stream_close_packet(uint64_t stream_id, Berth__Error *reason) {
    Berth__Packet packet = BERTH__PACKET__INIT;
    packet.stream_id = stream_id;
    packet.close = true;
    packet.error = reason;
    return packet;
}

static void send_close(struct stream_table *table, void *link, uint64_t id, const struct error *err) {
    Berth__Error reason = err ? wire_error(err) : (Berth__Error)BERTH__ERROR__INIT;
    Berth__Packet packet = stream_close_packet(id, err ? &reason : NULL);
    (void)table->transmit(link, &packet);
}

static void abandon(struct stream *stream, int code, const char *why) {
    struct error err;
    error_set(&err, code, "%s", why);
    send_close(stream->table, stream->link, stream->id, &err);
    end_with(stream, &err);
}

/* A packet without a payload. Every packet grants what credit there is to grant. */
static Berth__Packet status(struct stream *stream) {
    if (!stream->held)
        stream->limit = stream->received + stream->receive_window;
    stream->reported = stream->received;
    Berth__Packet packet = BERTH__PACKET__INIT;
    packet.stream_id = stream->id;
    packet.offset = stream->unsent ? stream->unsent->offset : stream->end;
    packet.received = stream->received;
    packet.limit = stream->limit;
    packet.open = stream->is_caller && !stream->heard;
    return packet;
}

static void send_status(struct stream *stream, bool probe, bool resend) {
    Berth__Packet packet = status(stream);
    packet.probe = probe;
    packet.resend = resend;
    (void)stream->table->transmit(stream->link, &packet);
}

/* Credit past what was acknowledged is not believed, or a peer could make the queue grow for ever. */
static uint64_t send_limit(const struct stream *stream) {
    return MIN(stream->peer_limit, stream->acknowledged + stream->send_window);
}

/* The other end speaks up by itself only after a quarter of a full window. */
static bool needs_answer(const struct stream *stream, const struct message *message) {
    uint64_t end = message->offset + message->size;
    if (stream->is_caller)
        return stream->peer_window < STREAM_WINDOW && end >= stream->peer_limit;
    return stream->send_window < STREAM_WINDOW && end - stream->acknowledged >= stream->send_window / 2;
}

static void transmit_queued(struct stream *stream) {
    if (stream->end - stream->acknowledged >= stream->send_window / 2)
        widen(stream->table, &stream->send_window, &stream->table->lent_for_sending);
    while (stream->unsent && stream->unsent->offset < send_limit(stream)) {
        Berth__Packet packet = status(stream);
        packet.payload = pb_bytes(stream->unsent->data, stream->unsent->size);
        packet.probe = needs_answer(stream, stream->unsent);
        if (!stream->table->transmit(stream->link, &packet))
            break;
        stream->unsent = stream->unsent->next;
    }
    stream->was_blocked |= !stream_writable(stream);
}

/* Calls the handler, so the stream may be gone afterwards. */
static void flush(struct stream *stream) {
    transmit_queued(stream);
    if (!stream->was_blocked || !stream_writable(stream))
        return;
    stream->was_blocked = false;
    if (stream->handler && stream->handler->writable)
        stream->handler->writable(stream->ctx);
}

void stream_resync(struct stream *stream) {
    stream->unsent = stream->queue;
    send_status(stream, false, true);
    flush(stream);
}

static void grant_if_due(struct stream *stream) {
    if (!stream->held && stream->limit <= stream->received + stream->receive_window * 3 / 4)
        send_status(stream, false, false);
}

static void acknowledge(struct stream *stream, const Berth__Packet *packet) {
    for (struct message *first; (first = stream->queue) && first->offset + first->size <= packet->received;) {
        stream->acknowledged = first->offset + first->size;
        if (stream->unsent == first)
            stream->unsent = first->next;
        DL_DELETE(stream->queue, first);
        free(first);
    }
    stream->peer_limit = MAX(stream->peer_limit, packet->limit);
    if (packet->limit > packet->received)
        stream->peer_window = MAX(stream->peer_window, MIN(packet->limit - packet->received, STREAM_WINDOW));
    if (packet->resend && stream->resends++ < RESENDS_PER_TICK)
        stream->unsent = stream->queue;
}

static void receive(struct stream *stream, const Berth__Packet *packet) {
    size_t size = packet->payload.len;
    if (packet->received > stream->end || size > STREAM_MESSAGE_MAX ||
        (size && packet->offset >= stream->limit)) {
        abandon(stream, ERR_INTERNAL, "the other end of the stream broke the protocol");
        return;
    }
    stream->heard = true;
    stream->silent_ticks = 0;
    acknowledge(stream, packet);

    /* A guest that could draw answers at will would refill its own allowance at the relay. */
    bool probed = packet->probe && !stream->is_caller;
    /* A long first message is no sign that more will follow. */
    if (probed && size && packet->offset > 0 && !stream->held)
        widen(stream->table, &stream->receive_window, &stream->table->lent_for_receiving);
    /* One request per gap, or each packet behind a lost one would start the window again. */
    bool ask = packet->offset > stream->received && (!stream->asked_resend || probed);
    stream->asked_resend |= ask;
    if (ask || probed)
        send_status(stream, false, ask);

    struct stream_table *table = stream->table;
    uint64_t id = stream->id;
    if (size && packet->offset == stream->received) {
        stream->received += size;
        stream->asked_resend = false;
        if (stream->handler)
            stream->handler->message(stream->ctx, packet->payload.data, size);
        if (!(stream = find(table, id)))
            return;
        grant_if_due(stream);
        /* So a guest earns each answer with new data. */
        if (packet->probe && stream->received - stream->reported >= STREAM_WINDOW_MIN / 4)
            send_status(stream, false, false);
    }
    flush(stream);
}

static struct stream *accept_new(struct stream_table *table, const Berth__Packet *packet) {
    struct error err;
    if (!packet->open) {
        error_set(&err, ERR_SERVICE_UNAVAILABLE, "the sandbox no longer knows this stream");
    } else if (HASH_COUNT(table->streams) >= table->max_accepted) {
        error_set(&err, ERR_RATE_LIMITED, "the sandbox already serves %zu calls", table->max_accepted);
    } else {
        struct stream *stream = add(table, packet->stream_id, false);
        table->accept(stream);
        return stream;
    }
    send_close(table, NULL, packet->stream_id, &err);
    return NULL;
}

void stream_table_receive(struct stream_table *table, const Berth__Packet *packet) {
    struct stream *stream = find(table, packet->stream_id);
    if (!stream && table->accept && !packet->close && !packet->resync)
        stream = accept_new(table, packet);
    if (!stream)
        return;
    if (packet->close) {
        struct error err;
        error_from_wire(&err, packet->error);
        end_with(stream, packet->error || stream->is_caller ? &err : NULL);
    } else if (packet->resync) {
        stream_resync(stream);
    } else {
        receive(stream, packet);
    }
}

void *stream_table_link(struct stream_table *table, uint64_t stream_id) {
    const struct stream *stream = find(table, stream_id);
    return stream ? stream->link : NULL;
}

/* Goes by id, because a handler may end any stream. */
static void for_each(struct stream_table *table, void (*visit)(struct stream *)) {
    size_t count = 0;
    AUTO_FREE uint64_t *ids = xcalloc(HASH_COUNT(table->streams), sizeof *ids);
    for (struct stream *stream = table->streams; stream; stream = stream->hh.next)
        ids[count++] = stream->id;
    /* Start somewhere new each time, so that one stream cannot keep a narrow link to itself. */
    static size_t turn;
    turn++;
    for (size_t i = 0; i < count; i++) {
        struct stream *stream = find(table, ids[(i + turn) % count]);
        if (stream)
            visit(stream);
    }
}

void stream_table_flush(struct stream_table *table) {
    for_each(table, flush);
}

void stream_table_resync(struct stream_table *table) {
    for_each(table, stream_resync);
}

void stream_fail_others(struct stream *stream, const struct error *err) {
    for (struct stream *first; (first = stream->table->streams) != stream || stream->hh.next;)
        end_with(first != stream ? first : stream->hh.next, err);
}

static void tick(struct stream *stream) {
    if (++stream->silent_ticks >
        (stream->is_caller ? STREAM_CALLER_TIMEOUT_TICKS : STREAM_CALLEE_TIMEOUT_TICKS)) {
        abandon(stream, ERR_SERVICE_UNAVAILABLE,
                stream->is_caller ? "the sandbox has stopped answering" : "the caller has stopped answering");
        return;
    }
    stream->asked_resend = false;
    stream->resends = 0;
    /* A stream that is idle, or whose reader has stalled, leaves the budget to others. */
    bool promised = stream->handler && stream->handler->sends_later && stream->end < stream->peer_limit;
    if (!stream->queue && !promised)
        narrow(stream->table, &stream->send_window, &stream->table->lent_for_sending);
    if (stream->is_caller)
        send_status(stream, true, false);
    flush(stream);
}

void stream_table_tick(struct stream_table *table) {
    for_each(table, tick);
}

struct stream *stream_open(struct stream_table *table, void *link, const struct stream_handler *handler,
                           void *ctx) {
    uint64_t id;
    random_fill(&id, sizeof id);
    struct stream *stream = add(table, id, true);
    stream->link = link;
    stream_set_handler(stream, handler, ctx);
    return stream;
}

void stream_set_handler(struct stream *stream, const struct stream_handler *handler, void *ctx) {
    stream->handler = handler;
    stream->ctx = ctx;
}

static uint8_t *enqueue(struct stream *stream, size_t size) {
    assert(size > 0 && size <= STREAM_MESSAGE_MAX);
    struct message *message = checked(malloc(sizeof *message + size));
    *message = (struct message){.offset = stream->end, .size = size};
    DL_APPEND(stream->queue, message);
    stream->unsent = stream->unsent ?: message;
    stream->end += size;
    return message->data;
}

void stream_send(struct stream *stream, const ProtobufCMessage *message) {
    protobuf_c_message_pack(message, enqueue(stream, protobuf_c_message_get_packed_size(message)));
    transmit_queued(stream);
}

void stream_send_packed(struct stream *stream, const void *data, size_t size) {
    memcpy(enqueue(stream, size), data, size);
    transmit_queued(stream);
}

bool stream_writable(const struct stream *stream) {
    return !stream->unsent && stream->end < send_limit(stream);
}

size_t stream_credit(const struct stream *stream) {
    return send_limit(stream) - MIN(stream->end, send_limit(stream));
}

size_t stream_chunk(const struct stream *stream) {
    size_t window = stream ? MIN(stream->send_window, stream->peer_window) : STREAM_WINDOW_MIN;
    return MIN(window / 2, STREAM_CHUNK);
}

size_t stream_backlog_max(const struct stream *stream) {
    return stream->receive_window / 2;
}

void stream_hold(struct stream *stream, bool held) {
    bool released = stream->held && !held;
    stream->held = held;
    if (released)
        grant_if_due(stream);
}

bool stream_quiet(const struct stream *stream) {
    return stream->silent_ticks >= STREAM_QUIET_TICKS;
}

bool stream_silent(const struct stream *stream) {
    return stream->silent_ticks >= 2;
}

void stream_excuse(struct stream *stream) {
    stream->silent_ticks = 0;
}

void stream_close(struct stream *stream) {
    if (!stream)
        return;
    send_close(stream->table, stream->link, stream->id, NULL);
    destroy(stream);
}

void stream_finish(struct stream *stream) {
    if (!stream)
        return;
    stream->handler = NULL;
    stream_hold(stream, false);
}
