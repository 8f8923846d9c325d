#include "revoked.h"

#include "model/wire_error.h"
#include "operations.h"

#define REVOKED "SELECT organization_id FROM organization_keys WHERE revoked"

int revoked_check(struct db *db, const char *organization_id, struct error *err) {
    AUTO_ROWS PGresult *rows =
        db_query(db, "SELECT key FROM organization_keys WHERE organization_id = $1 AND revoked",
                 DB_TEXT(organization_id));
    if (row_exists(FIRST_ROW(rows)))
        return error_set(err, ERR_FORBIDDEN, "the organization's key %s has been revoked",
                         row_text(FIRST_ROW(rows), "key"));
    return 0;
}

static bool attend(struct txn *txn, PGresult *found, bool freezes) {
    AUTO_ROWS PGresult *rows = found;
    AUTO_SANDBOX sandbox = {0};
    if (!sandbox_take_for_repair(txn, FIRST_ROW(rows), &sandbox))
        return false;
    db_exec(txn->db, "UPDATE sandboxes SET frozen_for_key = $2 WHERE id = $1", DB_TEXT(sandbox.id.text),
            DB_BOOL(freezes));
    if (freezes || sandbox.state == STATE(PAUSED))
        operation_enqueue(txn, &sandbox, freezes ? &OP_PAUSE : &OP_WAKE, "key");
    sandbox_store(txn, &sandbox);
    return true;
}

bool revoked_attend_to_one(struct txn *txn) {
    return attend(
               txn,
               db_query(txn->db,
                        "SELECT " SANDBOX_COLUMNS " FROM sandboxes WHERE EXISTS (" REVOKED
                        ") AND reserved AND state = 'running'"
                        " AND (operation_id IS NULL OR NOT frozen_for_key) AND organization_id IN (" REVOKED
                        ") AND " UNTROUBLED " LIMIT 1 FOR UPDATE SKIP LOCKED"),
               true) ||
           attend(txn,
                  db_query(txn->db, "SELECT " SANDBOX_COLUMNS
                                    " FROM sandboxes WHERE frozen_for_key AND operation_id IS NULL"
                                    " AND organization_id NOT IN (" REVOKED ") AND " UNTROUBLED
                                    " LIMIT 1 FOR UPDATE SKIP LOCKED"),
                  false);
}

void revoked_list(struct db *db, struct strings *ids) {
    AUTO_ROWS PGresult *rows = db_query(db, REVOKED " LIMIT 10000");
    ROW_FOREACH (row, rows)
        strings_add(ids, "%s", row_text(row, "organization_id"));
}
