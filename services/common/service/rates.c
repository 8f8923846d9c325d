#include "service/rates.h"

#include <pthread.h>
#include <uthash.h>

#include "base/clock.h"
#include "base/id.h"
#include "model/rate.h"
#include "model/wire_error.h"

/* One for each organization that has a limit, and only the operator makes those. */
static struct entry {
    struct id id;
    struct rate rate;
    UT_hash_handle hh;
} *entries;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

int rates_admit(const char *organization_id, int64_t per_second, struct error *err) {
    if (per_second <= 0)
        return 0;
    struct entry *entry;
    pthread_mutex_lock(&lock);
    HASH_FIND_STR(entries, organization_id, entry);
    if (!entry) {
        entry = NEW(struct entry);
        entry->id = id_from(organization_id);
        HASH_ADD_STR(entries, id.text, entry);
    }
    int64_t wait = rate_take(&entry->rate, per_second, clock_monotonic_ms() * 1000);
    pthread_mutex_unlock(&lock);
    return wait ? error_set(err, ERR_RATE_LIMITED,
                            "the organization is over its limit of %jd requests a second",
                            (intmax_t)per_second)
                : 0;
}
