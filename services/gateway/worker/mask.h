/*
 * Overwrites secrets with as many "*" in what an origin sends, wherever that is cut into pieces. Pure.
 *
 * How much of a stream's end is held back must not depend on whether it resembles a secret. Or a guest that
 * can have its own text echoed would learn, from where the pieces are cut, how much of a guess was right.
 */
#pragma once

#include "base/loop.h"

enum {
    NEEDLES_MAX = 32
};

/* A stream of messages that the guest answers must not have the end of one held back. */
enum framing {
    FRAMING_NONE,
    FRAMING_WEBSOCKET,
    FRAMING_GRPC
};

/* Starts out zeroed. */
struct mask {
    /* Borrowed. None is empty, or has a control character. */
    struct bytes needles[NEEDLES_MAX];
    size_t count;
    enum framing framing;

    struct bytes held;
    /* The current message's or frame's header so far, and then how much of it is still to come. */
    uint8_t header[10];
    size_t header_size;
    uint64_t left;
    /* Of a WebSocket: how much of this fragment goes into the next; and that, during a control frame. */
    size_t carried;
    struct bytes parked;
};

/* In place, for what is whole. */
void mask_apply(const struct mask *mask, uint8_t *data, size_t size);
void mask_feed(struct mask *mask, const void *data, size_t size, struct evbuffer *out);
/*
 * At the end of a stream that is whole. What is held of one that was cut short may be the start of a secret:
 * it is dropped, and the guest is made to see the stream fail.
 */
void mask_flush(struct mask *mask, struct evbuffer *out);
static inline bool mask_is_holding(const struct mask *mask) {
    return mask->held.size || mask->parked.size;
}
void mask_done(struct mask *mask);
