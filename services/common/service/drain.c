#include "service/drain.h"

#include "base/clock.h"
#include "bus/bus.h"
#include "db/db.h"

enum {
    LOOK_MS = 10,
    LIMIT_MS = 10000
};

static struct watch timer;
static int64_t deadline;

static void look(void *unused) {
    if ((bus_is_quiet() && db_is_quiet()) || clock_monotonic_ms() > deadline)
        loop_stop();
}

void drain_bus_and_database(void *unused) {
    bus_leave_groups();
    deadline = clock_monotonic_ms() + LIMIT_MS;
    watch_every(&timer, LOOK_MS, look, NULL);
}
