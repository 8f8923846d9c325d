/* Making JetStream's streams and consumers, after bus_start(). These block. */
#pragma once

#include "base/base.h"

struct bus_stream {
    const char *name, *subject;
    /* A work queue drops a message once it is acknowledged, and refuses new ones when it is full. */
    bool work_queue;
    int64_t max_age_ms, max_bytes;
    /* Of a work queue; zero is no limit. */
    int64_t max_per_subject;
};
int bus_ensure_stream(const struct bus_stream *stream, struct error *err);
/* A durable consumer that delivers to those who subscribe to `deliver` with `name` as their group. */
int bus_ensure_consumer(const char *stream, const char *name, const char *filter, const char *deliver,
                        int64_t max_unacknowledged, struct error *err);
