/* A rate limit that allows a burst of one second's requests. Pure. */
#pragma once

#include "base/base.h"

/* Starts out zeroed. Times are microseconds. */
struct rate {
    /* When those that it has let through will have been paid for. */
    int64_t clear_at;
};

/* 0 if the request may go; or else how long until one may. */
int64_t rate_take(struct rate *rate, int64_t per_second, int64_t now);
