#include "channel/frame.h"

#define MAGIC 0x48b7e2f1u

/* Berth runs on x86-64 alone, so the header is its own encoding. */
struct header {
    uint32_t magic;
    uint64_t nonce;
    uint32_t length;
    uint32_t checksum;
} __attribute__((packed));
_Static_assert(sizeof(struct header) == FRAME_HEADER_SIZE, "the header has no padding");

/*
 * Finds frames that were cut or spliced; it is no defence against a forger. Under emulation a CRC
 * would cost more than the rest of a transfer, so this takes eight bytes per multiplication.
 */
static uint32_t checksum(uint64_t nonce, const uint8_t *body, size_t length) {
    const uint64_t ODD = 0x9e3779b97f4a7c15;
    uint64_t sum = (nonce ^ length) * ODD + 1, word;
    size_t at = 0;
    for (; at + sizeof word <= length; at += sizeof word) {
        memcpy(&word, body + at, sizeof word);
        sum = ((sum << 29 | sum >> 35) ^ word) * ODD;
    }
    word = 0;
    memcpy(&word, body + at, length - at);
    sum = ((sum << 29 | sum >> 35) ^ word) * ODD;
    return (uint32_t)(((sum ^ sum >> 32) * ODD) >> 32);
}

static bool write_frame(struct evbuffer *out, uint64_t nonce, const Berth__Guest__Frame *frame) {
    size_t length = protobuf_c_message_get_packed_size(&frame->base), total = FRAME_HEADER_SIZE + length;
    struct evbuffer_iovec space;
    if (total > FRAME_MAX || evbuffer_reserve_space(out, (ev_ssize_t)total, &space, 1) != 1)
        return false;
    uint8_t *body = (uint8_t *)space.iov_base + FRAME_HEADER_SIZE;
    protobuf_c_message_pack(&frame->base, body);
    struct header header = {MAGIC, nonce, (uint32_t)length, checksum(nonce, body, length)};
    memcpy(space.iov_base, &header, sizeof header);
    space.iov_len = total;
    return evbuffer_commit_space(out, &space, 1) == 0;
}

void frame_write_hello(struct evbuffer *out, uint64_t nonce) {
    Berth__Guest__Hello hello = BERTH__GUEST__HELLO__INIT;
    hello.version = CHANNEL_VERSION;
    Berth__Guest__Frame frame = BERTH__GUEST__FRAME__INIT;
    frame.kind_case = BERTH__GUEST__FRAME__KIND_HELLO;
    frame.hello = &hello;
    (void)write_frame(out, nonce, &frame);
}

bool frame_write_packet(struct evbuffer *out, uint64_t nonce, const Berth__Packet *packet) {
    Berth__Guest__Frame frame = BERTH__GUEST__FRAME__INIT;
    frame.kind_case = BERTH__GUEST__FRAME__KIND_PACKET;
    frame.packet = (Berth__Packet *)packet;
    return write_frame(out, nonce, &frame);
}

void frame_write_activity(struct evbuffer *out, uint64_t nonce) {
    Berth__Empty empty = BERTH__EMPTY__INIT;
    Berth__Guest__Frame frame = BERTH__GUEST__FRAME__INIT;
    frame.kind_case = BERTH__GUEST__FRAME__KIND_ACTIVITY;
    frame.activity = &empty;
    (void)write_frame(out, nonce, &frame);
}

void frame_write_padding(struct evbuffer *out) {
    AUTO_FREE void *zeros = xcalloc(FRAME_MAX, 1);
    (void)evbuffer_add(out, zeros, FRAME_MAX);
}

/* Drops input up to `pattern`. Without one, it keeps only what could be its beginning. */
static bool drop_until(struct evbuffer *in, const void *pattern, size_t size) {
    size_t length = evbuffer_get_length(in);
    ev_ssize_t at = evbuffer_search(in, pattern, size, NULL).pos;
    (void)evbuffer_drain(in, at >= 0 ? (size_t)at : length - MIN(length, size - 1));
    return at >= 0;
}

bool frame_seek(struct evbuffer *in, uint64_t nonce) {
    return drop_until(in, &(struct header){.magic = MAGIC, .nonce = nonce}, offsetof(struct header, length));
}

enum frame_result frame_read(struct evbuffer *in, uint64_t *nonce, Berth__Guest__Frame **frame) {
    struct header header;
    if (evbuffer_copyout(in, &header, sizeof header) < (ev_ssize_t)sizeof header)
        return FRAME_INCOMPLETE;
    size_t total = FRAME_HEADER_SIZE + (size_t)header.length;
    if (header.magic == MAGIC && total <= FRAME_MAX) {
        if (evbuffer_get_length(in) < total)
            return FRAME_INCOMPLETE;
        const uint8_t *body = (uint8_t *)checked(evbuffer_pullup(in, (ev_ssize_t)total)) + FRAME_HEADER_SIZE;
        if (header.checksum == checksum(header.nonce, body, header.length) &&
            (*frame = pb_unpack(&berth__guest__frame__descriptor, body, header.length))) {
            *nonce = header.nonce;
            (void)evbuffer_drain(in, total);
            return FRAME_READ;
        }
    }
    (void)evbuffer_drain(in, 1);
    (void)drop_until(in, &(uint32_t){MAGIC}, sizeof(uint32_t));
    return FRAME_DAMAGED;
}
