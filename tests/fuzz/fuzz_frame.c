/* The guest's frames: raw into the decoder, and with a valid checksum on into a stream. */
#include "channel/frame.h"
#include "fuzz.h"

static uint64_t stream_id;
static struct stream *stream;

static bool transmit(void *link, const Berth__Packet *packet) {
    stream_id = packet->stream_id;
    return true;
}

static void on_message(void *ctx, const void *data, size_t size) {
    assert(size > 0 && size <= STREAM_MESSAGE_MAX);
    pb_free(pb_unpack(&berth__guest__response__descriptor, data, size));
}

static void on_closed(void *ctx, const struct error *err) {
    assert(err && err->code < 0);
    stream = NULL;
}

static void decode_all(struct evbuffer *in, struct stream_table *table) {
    for (enum frame_result result = FRAME_READ; result != FRAME_INCOMPLETE;) {
        size_t before = evbuffer_get_length(in);
        AUTO_PB Berth__Guest__Frame *frame = NULL;
        result = frame_read(in, &(uint64_t){0}, &frame);
        assert(result == FRAME_INCOMPLETE ? before < FRAME_MAX : evbuffer_get_length(in) < before);
        if (result == FRAME_READ && frame->kind_case == BERTH__GUEST__FRAME__KIND_PACKET)
            stream_table_receive(table, frame->packet);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct stream_handler HANDLER = {.message = on_message, .closed = on_closed};
    static struct stream_table table = {.transmit = transmit};
    stream = stream_open(&table, NULL, &HANDLER, NULL);
    Berth__Guest__Hello opening = BERTH__GUEST__HELLO__INIT;
    opening.version = 1;
    stream_send(stream, &opening.base);

    AUTO_BUFFER struct evbuffer *in = checked(evbuffer_new());
    (void)evbuffer_add(in, data, size);
    decode_all(in, &table);
    (void)evbuffer_add(in, data, size);
    (void)frame_seek(in, 0);
    (void)evbuffer_drain(in, SIZE_MAX);

    /* Again as packets, each after a byte with its length. */
    for (size_t at = 0, length; at < size; at += 1 + length) {
        length = MIN(data[at], size - at - 1);
        AUTO_PB Berth__Packet *packet = pb_unpack(&berth__packet__descriptor, data + at + 1, length);
        if (!packet)
            continue;
        packet->stream_id = stream_id;
        (void)frame_write_packet(in, 0, packet);
        decode_all(in, &table);
    }
    stream_close(stream);
    return 0;
}
