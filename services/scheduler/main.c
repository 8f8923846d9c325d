/*
 * berth-scheduler: the one writer of sandbox and operation rows. Any number may run: each message
 * is handled in one transaction, under the lock of its sandbox's row, and may be handled twice.
 */
#include <unistd.h>

#include "base/log.h"
#include "collect.h"
#include "consumers.h"
#include "decisions.h"
#include "downtime.h"
#include "heartbeats.h"
#include "intake.h"
#include "keys.h"
#include "migrate.h"
#include "observe.h"
#include "reconcile.h"
#include "reports.h"
#include "retention.h"
#include "service/drain.h"
#include "service/service.h"
#include "templates.h"
#include "topology.h"
#include "vacate.h"

static void load(struct db *db, void *ctx) {
    migrations_require(db);
    keys_load(db);
    /* Before any command, whose ttl would count from now and be put off all the same. */
    downtime_discount(&(struct txn){.db = db}, NULL);
}

static void on_loaded(void *ctx, const struct error *failure) {
    struct error err;
    if (failure)
        service_give_up(failure);
    if (bus_start("scheduler", topology_check, &err) < 0 || intake_listen(&err) < 0 ||
        reports_listen(&err) < 0 || heartbeats_listen(&err) < 0 || decisions_listen(&err) < 0 ||
        consumers_listen(&err) < 0)
        service_give_up(&err);
    reconcile_start();
    collect_start();
    retention_start();
}

static int start(struct error *err) {
    db_transact_patiently(load, on_loaded);
    return monitor_start(MONITOR_SCHEDULER, observe_cluster, err);
}

static int migrate(char **arguments, struct error *err) {
    return migrations_apply(err);
}

static int add_template(char **arguments, struct error *err) {
    return template_add_built_in(arguments[0], arguments[1], arguments[2], err);
}

static int vacate(char **arguments, struct error *err) {
    /* It bounds its own wait by progress, which a caller's time limit cannot know. */
    (void)alarm(0);
    return node_vacate(arguments[0], err);
}

int main(int argc, char **argv) {
    static const struct service_verb VERBS[] = {
        {"migrate", "  (bring the database up to date, as its owner)", 0, migrate},
        {"add-template", "NAME DIGEST DISK_MIB  (make a stored template the built-in NAME)", 3, add_template},
        {"vacate", "NODE  (suspend every sandbox on that node)", 1, vacate},
        {0}};
    return service_main(&(struct service){"scheduler", start, VERBS, .drain = drain_bus_and_database}, argc,
                        argv);
}
