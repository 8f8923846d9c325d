/*
 * Frames on the guest channel, a byte stream that can break at any byte and has no connections.
 *
 *   magic (4) | nonce (8) | body length (4) | checksum (4) | body: a berth.guest.Frame
 *
 * Numbers are little-endian. The host picks a nonce for each connection and sends Hello. The guest
 * takes the nonce of the last Hello as current, answers with its own, and ignores other nonces.
 * The host discards input until its nonce comes back.
 *
 * A guest that holds half a frame from an earlier connection takes the Hello for the rest of it. A
 * host that gets no answer therefore sends FRAME_MAX bytes of padding and says Hello again: the
 * checksum then fails, and the guest looks for the next magic number.
 */
#pragma once

#include "base/loop.h"
#include "guest.pb-c.h"
#include "stream/stream.h"

#define CHANNEL_VERSION 1
#define FRAME_HEADER_SIZE 20
#define FRAME_MAX (STREAM_MESSAGE_MAX + KIB)

/* The name of the virtio-serial port. */
#define CHANNEL_PORT_NAME "berth.guest"
/* The port on which guestd listens where the VM has vsock instead. */
#define CHANNEL_VSOCK_PORT 52

void frame_write_hello(struct evbuffer *out, uint64_t nonce);
/* False if the packet is too large for a frame. */
bool frame_write_packet(struct evbuffer *out, uint64_t nonce, const Berth__Packet *packet);
void frame_write_activity(struct evbuffer *out, uint64_t nonce);
void frame_write_padding(struct evbuffer *out);

enum frame_result {
    FRAME_READ,
    FRAME_INCOMPLETE,
    /* The input has been dropped up to the next place where a frame could start. */
    FRAME_DAMAGED,
};
/* With FRAME_READ, the caller frees *frame. */
enum frame_result frame_read(struct evbuffer *in, uint64_t *nonce, Berth__Guest__Frame **frame);

/* Drops input up to the first frame with this nonce. False if that has not come yet. */
bool frame_seek(struct evbuffer *in, uint64_t nonce);
