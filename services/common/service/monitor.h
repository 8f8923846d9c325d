/* A service's /metrics, /readyz and /livez, on a port of its own. They take no key, and tell nothing of any
 * tenant. */
#pragma once

#include "base/loop.h"

/* Added to the port of monitor.listen, so that services which share a host and their settings do not collide.
 */
enum monitor_port {
    MONITOR_EDGE,
    MONITOR_SCHEDULER,
    MONITOR_CREDENTIAL,
    MONITOR_NODE,
    MONITOR_VOLUME,
    MONITOR_GATEWAY
};

/*
 * Brings the service's gauges up to date, and calls `done` once, now or later: with an error if the service
 * cannot do its job. It may add whole metric families to `extra`.
 */
typedef void probe_fn(struct evbuffer *extra, done_fn *done, void *ctx);

/* Does nothing without monitor.listen. `probe` may be NULL. */
int monitor_start(enum monitor_port port, probe_fn *probe, struct error *err);
