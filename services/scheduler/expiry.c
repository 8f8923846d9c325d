#include "expiry.h"

#include "base/clock.h"
#include "downtime.h"
#include "model/policy.h"
#include "operations.h"

enum {
    /* Before a ttl whose suspend has failed is acted on again. */
    RETRY_MS = 30000
};

static bool is_leaving(struct txn *txn, const struct sandbox *sandbox) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db, "SELECT FROM operations WHERE sandbox_id = $1 AND completed_at IS NULL AND kind IN ($2, $3)",
        DB_TEXT(sandbox->id.text), DB_TEXT(OP_SUSPEND.name), DB_TEXT(OP_STOP.name));
    return row_exists(FIRST_ROW(rows));
}

bool expiry_attend_to_one(struct txn *txn) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db, "SELECT " SANDBOX_COLUMNS " FROM sandboxes WHERE expiry_due_at <= now() AND " UNTROUBLED
                 " AND " BERTH_IS_UP " LIMIT 1 FOR UPDATE SKIP LOCKED");
    AUTO_SANDBOX sandbox = {0};
    if (!sandbox_take_for_repair(txn, FIRST_ROW(rows), &sandbox))
        return false;
    sandbox.expiry_due_at = clock_now() + RETRY_MS * INT64_C(1000);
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

bool lease_expire_one(struct txn *txn) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "SELECT " SANDBOX_COLUMNS " FROM sandboxes WHERE lease_until <= now() AND state <> 'deleted'"
        " AND state <> 'deleting' AND " UNTROUBLED " AND " BERTH_IS_UP " LIMIT 1 FOR UPDATE SKIP LOCKED");
    AUTO_SANDBOX sandbox = {0};
    if (!sandbox_take_for_repair(txn, FIRST_ROW(rows), &sandbox))
        return false;
    operation_enqueue(txn, &sandbox, &OP_DELETE, "lease");
    sandbox_store(txn, &sandbox);
    return true;
}
