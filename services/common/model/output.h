/*
 * A command's stdout and stderr, gathered under one limit.
 *
 * Each keeps its beginning. Each is sure of half of the room and may use what the other leaves, so a flood
 * on one never costs the error on the other. What is kept does not depend on the order of arrival.
 */
#pragma once

#include "base/base.h"
#include "guest.pb-c.h"

/* Zero it, and set `limit`. */
struct output {
    size_t limit;
    struct output_stream {
        /* `data` is NULL until something has been kept. */
        struct bytes kept;
        size_t capacity;
        uint64_t written;
    } out, err;
    /* The guest no longer had some of it, or stopped waiting for it. */
    bool has_gap;
};

void output_done(struct output *output);

void output_add(struct output *output, bool is_stderr, const void *data, size_t size);
/* The guest's own count includes what fell into gaps. */
void output_finish(struct output *output, const Berth__Guest__Process *ended);

size_t output_size(const struct output *output);
/* At most INT64_MAX. */
uint64_t output_omitted(const struct output_stream *stream);
bool output_truncated(const struct output *output);
