/*
 * Decides when a command is over whose first process has ended while others still hold its output.
 *
 * `cat` in `seq 100000 > >(cat)` has the last of the command's output to deliver, but a server that was
 * left in the background will hold the pipe for ever. Nothing but what they do tells the two apart, so the
 * command goes on while its processes work, within a bound on time and on output.
 */
#pragma once

#include "base/base.h"

enum {
    LINGER_LOOK_MS = 50,
    LINGER_MAX_MS = 5000,
    /* Less than this between two looks is a sleeper's housekeeping. */
    LINGER_IDLE_CPU_US = 1000,
    /* Well under what a journal keeps, so that children cannot push the command's own output out. */
    LINGER_OUTPUT_MAX = 32 << 20
};

/* Totals since the command began. */
struct linger_sample {
    uint64_t output_bytes, cpu_us;
};

struct lingering {
    struct linger_sample first, last;
    /* Counted in looks, so that a guest that is frozen meanwhile loses none of it. */
    int64_t left_ms;
};

/* `limit_ms` is what the command's timeout has left. */
struct lingering linger_begin(struct linger_sample now, int64_t limit_ms);
/* Every LINGER_LOOK_MS. `runnable`: one of the processes waits for a CPU or the disk. */
bool linger_goes_on(struct lingering *linger, struct linger_sample now, bool runnable);
bool linger_has_room(const struct lingering *linger, uint64_t output_bytes);
