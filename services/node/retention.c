#include "retention.h"

void retention_choose(const int64_t *times, size_t count, int64_t interval, size_t per_tier, bool *keep) {
    for (size_t i = 0; i < count; i++)
        keep[i] = count - i <= per_tier;
    int64_t period = interval;
    for (int tier = 0; tier < RETENTION_TIERS; tier++) {
        period *= RETENTION_STEP;
        for (size_t i = count, kept = 0; i-- > 0 && kept < per_tier;) {
            bool is_first = i == 0 || times[i - 1] / period != times[i] / period;
            keep[i] |= is_first;
            kept += is_first;
        }
    }
}
