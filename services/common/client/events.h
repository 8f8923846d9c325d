/* Reads one of the API's streams of server-sent events, and resumes it after a break. */
#pragma once

#include "client/client.h"

enum {
    EVENTS_ENOUGH = 1,
    /* How long the server may be away. */
    EVENTS_RECONNECT_FOR_MS = 60000,
    /* Three of the server's keep-alive periods. */
    EVENTS_SILENCE_MS = 45000
};

/* The event has been given its `id`. Returns 0 for more, EVENTS_ENOUGH, or an error. */
typedef int event_taker_fn(void *ctx, const json_t *event, struct error *err);

/* Returns what `take` last did, which is 0 if the stream has ended by itself. */
int events_follow(const char *path, event_taker_fn *take, void *ctx, struct error *err);
