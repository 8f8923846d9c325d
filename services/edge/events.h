/* Wakes calls that wait for a sandbox or an operation. An event may be lost, so a waiter also looks for
 * itself. */
#pragma once

#include "base/base.h"
#include "bus.pb-c.h"

typedef void event_fn(void *ctx, const Berth__Event *event);

/* Embedded in its owner, and starts out zeroed. */
struct waiter {
    struct topic *topic;
    event_fn *fn;
    void *ctx;
    struct waiter *prev, *next;
};

int events_listen(struct error *err);

/* `id` is a project's, a sandbox's or an operation's. `fn` may stop its own waiter, and no other. */
void waiter_start(struct waiter *waiter, const char *id, event_fn *fn, void *ctx);
void waiter_stop(struct waiter *waiter);
/* Wakes those who wait for something of the edges' own, on every edge, with an empty event. */
void events_nudge(const char *id);
