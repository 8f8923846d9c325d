#include "guest.h"

#include "bus/bus.h"
#include "node.pb-c.h"
#include "place.h"
#include "routes.h"
#include "subjects.h"

enum {
    ANSWER_MS = 90000
};

static bool transmit(void *arg, const Berth__Packet *packet) {
    struct call *call = arg;
    if (call->sandbox.state != STATE(RUNNING))
        return false;
    Berth__Relay relay = BERTH__RELAY__INIT;
    relay.sandbox_id = call->sandbox_id.text;
    relay.generation = call->sandbox.generation;
    relay.passive = call_is_passive(call);
    relay.packet = (Berth__Packet *)packet;
    return bus_publish(SUBJECT(SUBJECT_RELAY, call->sandbox.node_id.text),
                       SUBJECT(SUBJECT_PACKETS, bus_inbox(), call->sandbox.node_id.text), &relay.base);
}

static struct stream_table streams = {.transmit = transmit};

static void on_packet(void *ctx, const struct bus_message *message) {
    AUTO_PB Berth__Packet *packet = pb_unpack(&berth__packet__descriptor, message->data, message->size);
    const struct call *call = packet ? stream_table_link(&streams, packet->stream_id) : NULL;
    /* A node that the sandbox has left still knows the stream. */
    if (call && streq(subject_tail(message->subject), call->sandbox.node_id.text))
        stream_table_receive(&streams, packet);
}

int guest_listen(struct error *err) {
    return bus_subscribe(SUBJECT(SUBJECT_PACKETS, bus_inbox(), "*"), NULL, on_packet, NULL, err);
}

void guest_resync(void) {
    stream_table_resync(&streams);
}

void guest_fail(struct call *call, const struct error *err) {
    (call->guest_handler->failed ?: call_fail)(call, err);
}

void guest_misbehaved(struct call *call) {
    guest_fail(call, &(struct error){ERR_INTERNAL, "the sandbox's guestd broke the protocol"});
}

static void on_message(void *arg, const void *data, size_t size) {
    struct call *call = arg;
    AUTO_PB Berth__Guest__Response *response = pb_unpack(&berth__guest__response__descriptor, data, size);
    struct error err;
    if (!response)
        guest_misbehaved(call);
    else if (response->kind_case == BERTH__GUEST__RESPONSE__KIND_ERROR &&
             error_from_wire(&err, response->error) < 0)
        guest_fail(call, &err);
    else
        call->guest_handler->response(call, response);
}

static void on_writable(void *arg) {
    struct call *call = arg;
    if (call->guest_handler->writable)
        call->guest_handler->writable(call);
}

static void on_closed(void *arg, const struct error *err) {
    struct call *call = arg;
    call->stream = NULL;
    call->unplaced = true;
    guest_fail(call, err);
}

void guest_open(struct call *call, const struct guest_handler *handler,
                const Berth__Guest__Request *request) {
    static const struct stream_handler HANDLER = {on_message, on_writable, on_closed};
    call->guest_handler = handler;
    call->stream = stream_open(&streams, call, &HANDLER, call);
    guest_send(call, request);
    if (!call->http)
        return;
    call->http->on_gone = call_end;
    if (http_client_gone(call->http))
        watch_after(&call->gone, 0, call_end, call);
}

static void on_no_answer(void *call) {
    guest_fail(call, &(struct error){ERR_SERVICE_UNAVAILABLE, "the sandbox did not answer in time"});
}

void guest_expect_answer(struct call *call) {
    watch_after(&call->timer, ANSWER_MS, on_no_answer, call);
}

void guest_ask(struct call *call, const struct guest_handler *handler, const Berth__Guest__Request *request) {
    guest_expect_answer(call);
    guest_open(call, handler, request);
}

void guest_send(struct call *call, const Berth__Guest__Request *request) {
    place_note_sent(call);
    stream_send(call->stream, &request->base);
}

bool guest_send_buffer(struct call *call, struct evbuffer *buffer, bool is_complete) {
    Berth__Guest__Data data = BERTH__GUEST__DATA__INIT;
    while (!data.last && stream_writable(call->stream) && (evbuffer_get_length(buffer) > 0 || is_complete)) {
        size_t size = MIN(evbuffer_get_length(buffer), stream_chunk(call->stream));
        data.bytes = pb_bytes(evbuffer_pullup(buffer, (ev_ssize_t)size), size);
        data.last = is_complete && size == evbuffer_get_length(buffer);
        if (call->upload_hash)
            sha256_stream_add(call->upload_hash, data.bytes.data, size);
        guest_send(call, GUEST_REQUEST(DATA, data, &data));
        (void)evbuffer_drain(buffer, size);
    }
    return data.last;
}

void guest_release(void *arg) {
    struct call *call = arg;
    if (call->stream)
        stream_hold(call->stream, false);
}

void guest_answer_ok(struct call *call, const Berth__Guest__Response *response) {
    if (response->kind_case == BERTH__GUEST__RESPONSE__KIND_DONE)
        call_answer_ok(call);
    else
        guest_misbehaved(call);
}
