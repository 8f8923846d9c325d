#include "topology.h"

#include <uthash.h>

#include "base/clock.h"
#include "base/id.h"
#include "base/log.h"
#include "base/workers.h"
#include "bus/streams.h"
#include "service/service.h"
#include "settings/settings.h"
#include "subjects.h"

enum {
    RETRY_MS = 200,
    CHECK_MS = 10000,
    /* Of one organization. */
    COMMANDS_WAITING_MAX = 8192,
    /* All of them are delivered, so that intake.h can choose whose turn it is. */
    COMMANDS_DELIVERED_MAX = 1 << 18,
    DELIVERED_MAX = 256
};

/* What is still to be made, oldest first. The empty id stands for the shared ones. */
static struct chore {
    struct id node_id;
    UT_hash_handle hh;
} *chores;
static bool with_worker;
static struct watch retry, recheck;

static int ensure_shared(struct error *err) {
    struct subject commands = subject_of(SUBJECT_COMMAND, "*"), reports = subject_of(SUBJECT_REPORT, "*"),
                   assignments = subject_of(SUBJECT_ASSIGN, "*"),
                   events = subject_of(SUBJECT_EVENT, "*", "*");
    const struct bus_stream streams[] = {
        {STREAM_EVENTS, events.text, false, DAY_MS, setting_int("bus.events_mib") * (int64_t)MIB},
        {STREAM_REPORTS, reports.text, true, HOUR_MS, 64 * MIB},
        {STREAM_ASSIGNMENTS, assignments.text, true, HOUR_MS, 64 * MIB},
        {STREAM_COMMANDS, commands.text, true, HOUR_MS, 64 * MIB, COMMANDS_WAITING_MAX},
    };
    for (size_t i = 0; i < COUNT(streams); i++)
        if (bus_ensure_stream(&streams[i], err) < 0)
            return err->code;
    return bus_ensure_consumer(STREAM_COMMANDS, SCHEDULER_GROUP, commands.text, SUBJECT_DELIVER_COMMANDS,
                               COMMANDS_DELIVERED_MAX, err)
               ?: bus_ensure_consumer(STREAM_REPORTS, SCHEDULER_GROUP, reports.text, SUBJECT_DELIVER_REPORTS,
                                      DELIVERED_MAX, err);
}

static int ensure(void *arg, struct error *err) {
    const char *node = ((struct chore *)arg)->node_id.text;
    return !*node ? ensure_shared(err)
                  : bus_ensure_consumer(STREAM_ASSIGNMENTS, node, SUBJECT(SUBJECT_ASSIGN, node),
                                        SUBJECT(SUBJECT_DELIVER_NODE, node), DELIVERED_MAX, err);
}

static task_fn do_next;

static void on_ensured(void *arg, const struct error *err) {
    AUTO_FREE struct chore *chore = arg;
    with_worker = false;
    if (err) {
        log_warning("%s", err->message);
        topology_add_node("");
        topology_add_node(chore->node_id.text);
    } else if (!*chore->node_id.text) {
        service_ready();
        watch_after(&recheck, CHECK_MS, topology_check, NULL);
    }
    watch_after(&retry, err ? RETRY_MS : 0, do_next, NULL);
}

static void do_next(void *unused) {
    static struct workers *worker;
    struct chore *chore = chores;
    if (!chore || with_worker || !bus_connected())
        return;
    HASH_DEL(chores, chore);
    with_worker = true;
    worker = worker ?: workers_new(1, 1);
    workers_run(worker, ensure, on_ensured, chore);
}

void topology_add_node(const char *node_id) {
    struct chore *chore;
    HASH_FIND_STR(chores, node_id, chore);
    if (!chore) {
        chore = NEW(struct chore);
        chore->node_id = id_from(node_id);
        HASH_ADD_STR(chores, node_id.text, chore);
    }
    if (!watch_active(&retry))
        watch_after(&retry, 0, do_next, NULL);
}

void topology_check(void *unused) {
    topology_add_node("");
}
