/* Which rolling snapshots to keep. Pure. */
#pragma once

#include "base/base.h"

enum {
    RETENTION_TIERS = 3,
    /* A tier's periods are this many times as long as those of the one before, or as the interval. */
    RETENTION_STEP = 6
};

/*
 * Kept are the newest `per_tier`, and in each tier the first of each of its newest `per_tier`
 * periods that has any. Periods are fixed in time, so one that is kept stays kept as it ages; and
 * empty ones do not count, so a sandbox that rests loses nothing. `times` rises, in the unit of `interval`.
 */
void retention_choose(const int64_t *times, size_t count, int64_t interval, size_t per_tier, bool *keep);
