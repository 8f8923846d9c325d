#include "linger.h"

struct lingering linger_begin(struct linger_sample now, int64_t limit_ms) {
    return (struct lingering){.first = now, .last = now, .left_ms = MIN(limit_ms, LINGER_MAX_MS)};
}

bool linger_has_room(const struct lingering *linger, uint64_t output_bytes) {
    return output_bytes - linger->first.output_bytes < LINGER_OUTPUT_MAX;
}

bool linger_goes_on(struct lingering *linger, struct linger_sample now, bool runnable) {
    struct linger_sample last = TAKE_AS(linger->last, now);
    linger->left_ms -= LINGER_LOOK_MS;
    bool works =
        runnable || now.output_bytes > last.output_bytes || now.cpu_us >= last.cpu_us + LINGER_IDLE_CPU_US;
    return works && linger->left_ms > 0 && linger_has_room(linger, now.output_bytes);
}
