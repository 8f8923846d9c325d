#include "retention.h"

#include "base/log.h"
#include "decisions.h"
#include "quotas.h"
#include "settings/settings.h"

enum {
    PERIOD_MS = 5000,
    BATCH = 1000
};

#define PAST(column) column " < now() - make_interval(days => $1)"
#define OLDEST(table) "position IN (SELECT position FROM " table " ORDER BY position LIMIT $2)"

static struct watch timer;
static bool more;

static void count(PGresult *result) {
    AUTO_ROWS PGresult *rows = result;
    more |= rows && strtol(PQcmdTuples(rows), NULL, 10) == BATCH;
}

static void remove_old(struct db *db, void *unused) {
    struct db_param operations = DB_INT(setting_int("retention.operations_days")), batch = DB_INT(BATCH);
    more = false;
    count(decisions_expire(db, BATCH));
    count(db_query(
        db,
        "DELETE FROM refusals WHERE ctid = ANY (ARRAY(SELECT ctid FROM refusals"
        " WHERE accept_by < micros(now() - interval '1 min') ORDER BY accept_by LIMIT $1 FOR UPDATE SKIP LOCKED))",
        batch));
    count(db_query(db, "DELETE FROM events WHERE " PAST("created_at") " AND " OLDEST("events"),
                   DB_INT(setting_int("retention.events_days")), batch));
    count(db_query(db, "DELETE FROM mutations WHERE " PAST("time") " AND " OLDEST("mutations"),
                   DB_INT(setting_int("retention.audit_days")), batch));
    count(db_query(db,
                   "DELETE FROM operations WHERE id = ANY (ARRAY(SELECT id FROM operations WHERE " PAST(
                       "completed_at") " ORDER BY completed_at LIMIT $2 FOR UPDATE SKIP LOCKED))",
                   operations, batch));
    count(db_query(
        db,
        "DELETE FROM sandboxes WHERE id = ANY (ARRAY(SELECT id FROM sandboxes s WHERE state = 'deleted' AND " PAST(
            "updated_at") " AND NOT EXISTS (SELECT FROM strays WHERE sandbox_id = s.id) ORDER BY updated_at LIMIT $2 FOR UPDATE SKIP LOCKED))",
        operations, batch));
    quotas_fold(db);
}

static task_fn on_due;

static void rest(void *unused, const struct error *err) {
    if (err)
        log_warning("retention: %s", err->message);
    watch_after(&timer, more && !err ? 0 : PERIOD_MS, on_due, NULL);
}

static void on_due(void *unused) {
    db_run(remove_old, rest, NULL);
}

void retention_start(void) {
    rest(NULL, NULL);
}
