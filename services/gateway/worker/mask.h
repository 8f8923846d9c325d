/* Overwrites secrets with as many "*" in what an origin sends, wherever that is cut into pieces. Pure. */
#pragma once

#include "base/loop.h"

enum {
    NEEDLES_MAX = 32
};

/* Starts out zeroed. */
struct mask {
    /* Borrowed, and none empty. */
    struct bytes needles[NEEDLES_MAX];
    size_t count;
    /*
     * For messages that the guest answers: an end of up to 3 bytes that could begin a secret is not held
     * back, since more may never come. If more does, the rest is masked.
     */
    bool eager;
    /* The end of the stream so far, if it could begin a secret; and how much of that has gone out. */
    struct bytes tail;
    size_t tail_sent;
};

/* In place, for what is whole. */
void mask_apply(const struct mask *mask, uint8_t *data, size_t size);
void mask_feed(struct mask *mask, const void *data, size_t size, struct evbuffer *out);
/* At the stream's end. */
void mask_flush(struct mask *mask, struct evbuffer *out);
void mask_done(struct mask *mask);
