#include "downtime.h"

void downtime_discount(struct txn *txn, void *unused) {
    /* If this commit is lost, the next finds an outage that began a little earlier. */
    AUTO_ROWS PGresult *rows =
        db_query(txn->db, "UPDATE uptime SET alive_at = greatest(now(), before)"
                          " FROM (SELECT alive_at AS before FROM uptime FOR UPDATE) last"
                          " RETURNING micros(now()) - micros(before) AS gap_us, now() - before >= " OUTAGE
                          " AS was_down,"
                          "  set_config('synchronous_commit', 'off', true)");
    if (!row_bool(FIRST_ROW(rows), "was_down"))
        return;
    struct db_param gap = DB_INT(row_int(FIRST_ROW(rows), "gap_us"));
    db_exec(
        txn->db,
        "UPDATE sandboxes SET expires_at = expires_at + $1 * interval '1 us',"
        " expiry_due_at = expiry_due_at + $1 * interval '1 us' WHERE expiry_due_at IS NOT NULL AND ttl_is_run",
        gap);
    db_exec(txn->db,
            "UPDATE sandboxes SET lease_until = lease_until + $1 * interval '1 us'"
            " WHERE lease_until IS NOT NULL AND state <> 'deleted'",
            gap);
}
