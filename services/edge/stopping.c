#include "stopping.h"

#include "base/clock.h"
#include "db/db.h"
#include "mutations.h"
#include "settings/settings.h"

enum {
    LOOK_MS = 20,
    /* A client may be just about to use a connection that looks idle. */
    IDLE_GRACE_MS = 1000,
    NEAR_MS = 2500
};

static struct watch timer;
static int64_t close_at_ms, deadline;

static void look(void *arg) {
    struct http_server *server = arg;
    int64_t now = clock_monotonic_ms();
    if (now < close_at_ms)
        return;
    http_server_close(server);
    mutations_flush(NULL);
    size_t open = now < close_at_ms + IDLE_GRACE_MS ? server->connection_count : http_server_shed(server);
    if ((open == 0 && db_is_quiet()) || now >= deadline)
        loop_stop();
}

void stopping_begin(struct http_server *server) {
    close_at_ms = clock_monotonic_ms() + setting_int("edge.drain_delay_s") * SECOND_MS;
    deadline = close_at_ms + setting_int("edge.drain_s") * SECOND_MS;
    watch_every(&timer, LOOK_MS, look, server);
}

bool is_stopping(void) {
    return deadline;
}

bool stopping_is_near(void) {
    return deadline && clock_monotonic_ms() > deadline - NEAR_MS;
}
