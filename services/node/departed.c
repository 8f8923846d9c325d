#include "departed.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"

/* Longer than a repeat is on its way. It ends, because a restored database issues old generations again. */
#define REMEMBERED_MS (5 * MINUTE_MS)
enum {
    REMEMBERED_MAX = 2048
};

static struct departure {
    struct id sandbox_id;
    uint64_t generation;
    int64_t until;
} departures[REMEMBERED_MAX];
static size_t count;

void departed_add(const char *sandbox_id, uint64_t generation) {
    departures[count++ % REMEMBERED_MAX] =
        (struct departure){id_from(sandbox_id), generation, clock_monotonic_ms() + REMEMBERED_MS};
}

bool departed_covers(const char *sandbox_id, uint64_t generation) {
    int64_t now = clock_monotonic_ms();
    for (const struct departure *at = departures; at < departures + MIN(count, REMEMBERED_MAX); at++)
        if (at->until > now && at->generation >= generation && streq(at->sandbox_id.text, sandbox_id))
            return true;
    return false;
}
