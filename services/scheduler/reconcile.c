#include "reconcile.h"

#include "base/clock.h"
#include "base/log.h"
#include "drain.h"
#include "execs.h"
#include "fork.h"
#include "losses.h"
#include "model/policy.h"
#include "model/wire_error.h"
#include "nodes.h"
#include "operations.h"
#include "queue.h"
#include "revoked.h"
#include "strays.h"

enum {
    PERIOD_MS = 1000,
    /* Before a ttl whose suspend has failed is acted on again. */
    EXPIRY_RETRY_MS = 30000
};

static struct watch timer;

static void give_up_create(struct txn *txn, struct sandbox *sandbox) {
    struct error cause = {ERR_OPERATION_FAILED, "its node did not start the sandbox within 10 minutes"};
    sandbox_fail(txn, sandbox, "start_timed_out", cause.message);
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
    if (!sandbox_from_row(FIRST_ROW(rows), &sandbox))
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

static bool is_leaving(struct txn *txn, const struct sandbox *sandbox) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db, "SELECT FROM operations WHERE sandbox_id = $1 AND completed_at IS NULL AND kind IN ($2, $3)",
        DB_TEXT(sandbox->id.text), DB_TEXT(OP_SUSPEND.name), DB_TEXT(OP_STOP.name));
    return row_exists(FIRST_ROW(rows));
}

static bool expire_one_sandbox(struct txn *txn) {
    AUTO_ROWS PGresult *rows =
        db_query(txn->db, "SELECT " SANDBOX_COLUMNS
                          " FROM sandboxes WHERE expiry_due_at <= now() LIMIT 1 FOR UPDATE SKIP LOCKED");
    AUTO_SANDBOX sandbox = {0};
    if (!sandbox_from_row(FIRST_ROW(rows), &sandbox))
        return false;
    sandbox.expiry_due_at = clock_now() + EXPIRY_RETRY_MS * INT64_C(1000);
    Berth__Fate action = sandbox.policy.ttl_action;
    bool leaving = is_leaving(txn, &sandbox);
    bool may_yet_run = sandbox.lost_state || *sandbox.operation_id.text;
    bool spared = leaving && sandbox.policy.ttl_scope == SPAN(RUN);
    if (action == FATE(DELETE) && sandbox.state != STATE(DELETING) && !spared)
        operation_enqueue(txn, &sandbox, &OP_DELETE, "ttl");
    else if (!sandbox.reserved && !may_yet_run)
        sandbox_set_ttl(&sandbox, NEVER);
    else if (sandbox.reserved && !leaving)
        operation_enqueue(txn, &sandbox, action == FATE(STOP) ? &OP_STOP : &OP_SUSPEND, "ttl");
    sandbox_store(txn, &sandbox);
    return true;
}

/* One row a transaction, to hold one lock. */
static void attend_to_one(struct txn *txn, void *found) {
    *(bool *)found = losses_attend_to_one(txn) || strays_attend_to_one(txn) || revoked_attend_to_one(txn) ||
                     expire_one_sandbox(txn) || queue_expire_one(txn) || drain_attend_to_one(txn) ||
                     chase_one_operation(txn) || execs_chase_one(txn);
}

static void tidy(struct txn *txn, void *ctx) {
    outbox_retry(txn);
    losses_detect(txn);
    /* Room also comes from a node that joins or opens, and from a higher quota. */
    txn_follow_up(txn, queue_admit, "queue");
}

static void on_due(void *ctx);

static void on_step(void *ctx, const struct error *err) {
    static bool found;
    bool more = !ctx || found;
    if (err)
        log_warning("reconcile: %s", err->message);
    if (!err && more)
        txn_run(attend_to_one, on_step, &found);
    else
        watch_after(&timer, PERIOD_MS, on_due, NULL);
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
