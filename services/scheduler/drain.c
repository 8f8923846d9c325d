#include "drain.h"

#include "base/text.h"
#include "db/node.h"
#include "loads.h"
#include "nodes.h"
#include "revoked.h"
#include "settings/settings.h"

void drain_note_obstacle(struct txn *txn, const struct sandbox *sandbox, const struct error *err) {
    AUTO_FREE char *message = text_printable(err->message);
    db_exec(txn->db, "UPDATE nodes SET obstacle = $2 || ': ' || $3 WHERE id = $1 AND mode = 'draining'",
            DB_TEXT(sandbox->node_id.text), DB_TEXT(sandbox->id.text), DB_TEXT(message));
}

bool drain_attend_to_one(struct txn *txn) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "WITH draining AS MATERIALIZED (SELECT id AS node, platform FROM nodes n WHERE mode = 'draining' AND NOT " NODE_IS_SILENT
        "  AND $1 > (SELECT count(*) FROM sandboxes WHERE node_id = n.id AND reserved AND state = 'suspending'))"
        " SELECT s.*, platform FROM draining, LATERAL (SELECT " SANDBOX_COLUMNS
        " FROM sandboxes WHERE node_id = node AND reserved"
        "  AND operation_id IS NULL AND coalesce(move_at < now(), true) AND " UNTROUBLED
        " LIMIT 1 FOR UPDATE SKIP LOCKED) s LIMIT 1",
        DB_INT(setting_int("scheduler.moves_at_once")));
    AUTO_SANDBOX sandbox = {0};
    if (!sandbox_take_for_repair(txn, FIRST_ROW(rows), &sandbox))
        return false;
    db_exec(txn->db, "UPDATE sandboxes SET move_at = now() + interval '10 s' WHERE id = $1",
            DB_TEXT(sandbox.id.text));
    bool runs = sandbox.state == STATE(RUNNING);
    struct demand demand = demand_of(&sandbox, NULL, false);
    demand.platform = row_text(FIRST_ROW(rows), "platform");
    struct error err;
    if (revoked_check(txn->db, sandbox.organization_id.text, &err) < 0 ||
        (runs && node_choose(txn->db, demand, &(struct id){0}, &err) < 0)) {
        error_wrap(&err, "it cannot move");
        drain_note_obstacle(txn, &sandbox, &err);
        return true;
    }
    operation_enqueue(txn, &sandbox, &OP_SUSPEND, "drain");
    if (runs)
        operation_enqueue(txn, &sandbox, &OP_WAKE, "drain");
    sandbox_store(txn, &sandbox);
    return true;
}
