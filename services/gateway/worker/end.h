/*
 * One side of a connection: a socket, perhaps with TLS, and its two buffers.
 *
 * Events only set flags and wake the owner, which calls end_read() and end_write() until neither makes
 * progress, and then end_wait().
 */
#pragma once

#include <openssl/ssl.h>

#include "base/loop.h"

/* Reading stops at this much, and so does whoever fills `out`. */
#define END_BUFFER (64 * KIB)
/* Less than this is copied, since moving it would keep the whole of its allocation. */
#define END_SMALL_READ (16 * KIB)

/* A rate that several ends share. */
struct meter {
    /* 0 is no limit. */
    int64_t bytes_per_s;
    int64_t credit, at_ms;
};

/* How a stream ends. The guest is shown the kind of end that the origin gave. */
enum ending {
    ENDING_CLEAN,
    /* Closed between two TLS records, with no alert. Many servers end a whole answer that way. */
    ENDING_NO_ALERT,
    /* Something is missing. Only a reset tells every client so: most take a missing alert for a clean end. */
    ENDING_CUT
};

struct end {
    /* -1 until there is one; `out` may be filled before that. */
    int fd;
    SSL *tls;
    struct evbuffer *in, *out;
    struct meter *meter;
    bool handshaking;
    /* Nothing more will come; and that was not as the peer meant it. */
    bool ended, broken;
    /* Nothing more can be written. What is put into `out` is dropped. */
    bool shut;
    /* That is by end_shut(), and not because the peer has gone. */
    bool shut_by_us;
    /* OpenSSL's reason, if it broke TLS. */
    unsigned long failure;

    bool was_reset, lacked_alert, readable, blocked, replaying, reads, writes;
    struct watch reading, writing, metering;
    task_fn *wake;
    void *ctx;
};

void end_init(struct end *end, struct meter *meter, task_fn *wake, void *ctx);
/* Takes the socket over. */
void end_attach(struct end *end, int fd);
/* Takes `tls` over. What is in `in` counts as the first bytes of the handshake. */
void end_start_tls(struct end *end, SSL *tls);
/* Closes the socket, and keeps the buffers. */
void end_close(struct end *end);
void end_done(struct end *end);

/* Both return whether anything has changed. */
bool end_read(struct end *end);
bool end_write(struct end *end);
void end_wait(struct end *end);

static inline bool end_has_room(const struct end *end) {
    return evbuffer_get_length(end->out) < END_BUFFER;
}
static inline bool end_is_drained(const struct end *end) {
    return end->ended && !evbuffer_get_length(end->in);
}
/* Of an end that has ended. */
enum ending end_ending(const struct end *end);
/* Once `out` is empty, tells the peer that nothing follows; over TLS, only if `whole`. True if it did now. */
bool end_shut(struct end *end, bool whole);
/* Whether the peer has acknowledged all that was written. */
bool end_has_delivered(const struct end *end);
