/* berth-credential: the only holder of the master key, and the only reader of vaults. Any number may run. */
#include <sys/prctl.h>

#include "audit.h"
#include "authority.h"
#include "base/log.h"
#include "bus/bus.h"
#include "data_keys.h"
#include "leases.h"
#include "manage.h"
#include "master_key.h"
#include "remote.h"
#include "secrets.h"
#include "service/drain.h"
#include "service/monitor.h"
#include "service/service.h"
#include "unwrap.h"

enum {
    CHORES_MS = 1000
};

/* Each has its own turn, so that a slow vault does not put off the checks of keys. */
static struct chore {
    /* Returns whether there may be more. */
    bool (*work)(struct db *db);
    bool more;
    struct watch timer;
} chores[3];

static bool tidy(struct db *db) {
    bool more = manage_tidy(db);
    return audit_tidy(db) || more;
}

static void do_chore(struct db *db, void *arg) {
    struct chore *chore = arg;
    chore->more = chore->work(db);
}

static task_fn begin_chore;

static void on_chore_done(void *arg, const struct error *err) {
    struct chore *chore = arg;
    if (err)
        log_warning("%s", err->message);
    watch_after(&chore->timer, chore->more && !err ? 0 : CHORES_MS, begin_chore, chore);
}

static void begin_chore(void *chore) {
    db_transact(do_chore, on_chore_done, chore);
}

static void on_connect(void *ctx) {
    service_ready();
}

static void on_loaded(void *ctx, const struct error *failure) {
    struct error err;
    if (failure)
        service_give_up(failure);
    if (bus_start("credential", on_connect, &err) < 0 || unwrap_listen(&err) < 0 ||
        authority_listen(&err) < 0 || manage_listen(&err) < 0 || leases_listen(&err) < 0)
        service_give_up(&err);
    chores[0].work = data_keys_check_one;
    chores[1].work = secrets_collect_one;
    chores[2].work = tidy;
    for (size_t i = 0; i < COUNT(chores); i++)
        begin_chore(&chores[i]);
}

static int start(struct error *err) {
    /* No core file, and no debugger of the same user. */
    (void)prctl(PR_SET_DUMPABLE, 0);
    if (master_key_load(err) < 0 || remote_prepare(err) < 0 || secrets_check(err) < 0)
        return err->code;
    db_transact_patiently(authority_load, on_loaded);
    return monitor_start(MONITOR_CREDENTIAL, db_probe, err);
}

int main(int argc, char **argv) {
    return service_main(
        &(struct service){.name = "credential", .start = start, .drain = drain_bus_and_database}, argc, argv);
}
