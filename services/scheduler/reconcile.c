#include "reconcile.h"

#include "base/log.h"
#include "model/wire_error.h"
#include "sandboxes.h"

enum {
    PERIOD_MS = 1000
};

static struct watch timer;

static void expire(struct txn *txn, struct sandbox *sandbox) {
    struct error cause = {ERR_OPERATION_FAILED, "its node did not start the sandbox within 10 minutes"};
    sandbox_fail(txn, sandbox, "start_timed_out", &(struct outcome){.state = "expired", .error = &cause});
    sandbox_evict(txn, sandbox->node_id.text, sandbox->id.text, sandbox->generation);
}

/* Asks again after 3 s, then less and less often, down to once a minute. One row, to hold one lock. */
static void chase_one_operation(struct txn *txn, void *found) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "SELECT " SANDBOX_COLUMNS ", overdue FROM sandboxes JOIN ("
        "  SELECT id AS open_id, sandbox_id, created_at < now() - interval '10 min' AS overdue FROM operations"
        "  WHERE completed_at IS NULL AND assigned_at < now() -"
        "    least(interval '3 s' + (assigned_at - created_at) / 4, interval '1 min')"
        ") o ON id = sandbox_id AND operation_id = open_id LIMIT 1 FOR UPDATE OF sandboxes SKIP LOCKED");
    AUTO(sandbox_done) struct sandbox sandbox = {0};
    if (!(*(bool *)found = sandbox_from_row(FIRST_ROW(rows), &sandbox)))
        return;
    db_exec(txn->db, "UPDATE operations SET assigned_at = now() WHERE id = $1",
            DB_TEXT(sandbox.operation_id.text));
    if (sandbox.state == BERTH__STATE__STATE_CREATING && row_bool(FIRST_ROW(rows), "overdue"))
        expire(txn, &sandbox);
    else
        sandbox_assign(txn, &sandbox);
}

static void tidy(struct txn *txn, void *ctx) {
    outbox_retry(txn);
    db_exec(txn->db, "DELETE FROM refusals WHERE accept_by < micros(now() - interval '1 min')");
}

static void on_due(void *ctx);

static void on_step(void *ctx, const struct error *err) {
    static bool found;
    bool more = !ctx || found;
    if (err)
        log_warning("reconcile: %s", err->message);
    if (!err && more)
        txn_run(chase_one_operation, on_step, &found);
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
