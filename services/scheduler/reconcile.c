#include "reconcile.h"

#include "base/clock.h"
#include "base/log.h"
#include "downtime.h"
#include "drain.h"
#include "execs.h"
#include "expiry.h"
#include "fork.h"
#include "leaving.h"
#include "losses.h"
#include "model/wire_error.h"
#include "nodes.h"
#include "operations.h"
#include "pulls.h"
#include "queue.h"
#include "revoked.h"
#include "store_check.h"
#include "strays.h"

enum {
    PERIOD_MS = 1000,
    /* For a row whose repair has failed to be marked as troubled. */
    MARK_MS = 20
};

static struct watch timer;

static void give_up_create(struct txn *txn, struct sandbox *sandbox) {
    struct error cause = {ERR_OPERATION_FAILED, "its node did not start the sandbox within 10 minutes"};
    sandbox_fail(txn, sandbox, FAILURE_START_TIME, cause.message);
    operation_end(txn, sandbox, "expired", &cause, NULL);
    sandbox_evict(txn, sandbox, sandbox->node_id.text, sandbox->generation);
    operations_advance(txn, sandbox);
    sandbox_store(txn, sandbox);
}

/* A delete needs no node to be lost, only silent for a minute. */
static bool is_abandoned(struct txn *txn, const struct sandbox *sandbox) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "SELECT FROM operations o LEFT JOIN nodes n ON n.id = $1 WHERE o.id = $2 AND (n.id IS NULL OR n.lost_at IS NOT NULL"
        " OR ($3 AND greatest(n.seen_at, o.started_at) < now() - interval '1 min'))",
        DB_TEXT(sandbox->node_id.text), DB_TEXT(sandbox->operation_id.text),
        DB_BOOL(sandbox->state == STATE(DELETING)));
    return row_exists(FIRST_ROW(rows));
}

static bool chase_one_operation(struct txn *txn) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "SELECT s.*, overdue FROM (SELECT id AS open_id, sandbox_id, started_at < now() - interval '10 min' AS overdue FROM operations"
        "  WHERE completed_at IS NULL AND state = 'running' AND " UNANSWERED
        ") o, " LOCK_ITS_SANDBOX("operation_id = open_id"));
    AUTO_SANDBOX sandbox = {0};
    if (!sandbox_take_for_repair(txn, FIRST_ROW(rows), &sandbox))
        return false;
    db_exec(txn->db, "UPDATE operations SET assigned_at = now() WHERE id = $1",
            DB_TEXT(sandbox.operation_id.text));
    /* One from a snapshot takes as long as its download does. */
    if (sandbox.state == STATE(CREATING) && !*sandbox.working_id.text &&
        row_bool(FIRST_ROW(rows), "overdue")) {
        give_up_create(txn, &sandbox);
    } else if (!sandbox.assignment.size) {
        txn_follow_up(txn, fork_settle, sandbox.operation_id.text);
    } else if (is_abandoned(txn, &sandbox)) {
        loss_apply(txn, &sandbox);
        sandbox_store(txn, &sandbox);
    } else if (node_is_heard(txn->db, sandbox.node_id.text)) {
        sandbox_ask(txn, &sandbox);
    }
    return true;
}

/* One row a transaction, to hold one lock. */
static void attend_to_one(struct txn *txn, void *found) {
    *(bool *)found = losses_attend_to_one(txn) || strays_attend_to_one(txn) || revoked_attend_to_one(txn) ||
                     expiry_attend_to_one(txn) || lease_expire_one(txn) || queue_expire_one(txn) ||
                     pulls_resume_one(txn) || failed_store_one(txn) || drain_attend_to_one(txn) ||
                     chase_one_operation(txn) || execs_chase_one(txn) || forks_chase_one(txn);
}

static void tidy(struct txn *txn, void *ctx) {
    txn_follow_up(txn, downtime_discount, "downtime");
    outbox_retry(txn);
    losses_detect(txn);
    txn_follow_up(txn, store_check_advance, "store check");
    /* Room also comes from a node that joins or opens, and from a higher quota. */
    txn_follow_up(txn, queue_admit, "queue");
}

static void on_due(void *ctx);

/* After tidy(), with no context, and after each row. However many rows are due, tidy() keeps its turn. */
static void on_step(void *ctx, const struct error *err) {
    static bool found;
    static int64_t tidied_at;
    if (!ctx)
        tidied_at = clock_monotonic_ms();
    if (err)
        log_warning("reconcile: %s", err->message);
    if (err && ctx && found && err->code != -EAGAIN)
        watch_after(&timer, MARK_MS, on_due, NULL);
    else if (err || (ctx && !found))
        watch_after(&timer, PERIOD_MS, on_due, NULL);
    else if (clock_monotonic_ms() - tidied_at >= PERIOD_MS)
        on_due(NULL);
    else
        txn_run(attend_to_one, on_step, &found);
}

static void on_due(void *ctx) {
    /* With the bus down this would only fill the outbox. */
    if (bus_connected())
        txn_run(tidy, on_step, NULL);
    else
        watch_after(&timer, PERIOD_MS, on_due, NULL);
}

void reconcile_start(void) {
    watch_after(&timer, 0, on_due, NULL);
}
