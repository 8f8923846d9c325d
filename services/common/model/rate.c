#include "model/rate.h"

enum {
    SECOND_US = 1000000
};

int64_t rate_take(struct rate *rate, int64_t per_second, int64_t now) {
    int64_t clear_at = MAX(rate->clear_at, now) + SECOND_US / per_second;
    if (clear_at > now + SECOND_US)
        return clear_at - now - SECOND_US;
    rate->clear_at = clear_at;
    return 0;
}
