#include "losses.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "model/wire_error.h"
#include "operations.h"
#include "settings/settings.h"
#include "snapshots.h"
#include "strays.h"

int64_t node_break_s(void) {
    return setting_int("scheduler.node_lost_s") / 3;
}

static void forget_node(struct txn *txn, const char *node_id) {
    db_exec(txn->db,
            "WITH gone AS (DELETE FROM strays WHERE node_id = $1 RETURNING snapshot_id) " MARK_DELETED
            " WHERE state = 'salvaging' AND id IN (SELECT snapshot_id FROM gone)",
            DB_TEXT(node_id));
    /* So that they may be woken or rolled back on another node. */
    db_exec(txn->db,
            "UPDATE sandboxes SET failure_code = '" FAILURE_LOST "', store_at = NULL"
            " WHERE node_id = $1 AND store_at IS NOT NULL",
            DB_TEXT(node_id));
}

static void forget_removed(struct txn *txn) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "DELETE FROM nodes WHERE id IN (SELECT id FROM nodes n WHERE mode = 'removed' AND lost_at IS NOT NULL"
        "  AND NOT EXISTS (SELECT FROM sandboxes WHERE node_id = n.id AND reserved) FOR UPDATE SKIP LOCKED) RETURNING id");
    ROW_FOREACH (row, rows)
        forget_node(txn, row_text(row, "id"));
}

void losses_detect(struct txn *txn) {
    forget_removed(txn);
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "UPDATE nodes SET lost_at = now() WHERE id IN (SELECT id FROM nodes WHERE lost_at IS NULL AND (mode = 'removed'"
        "  OR (seen_at < now() - make_interval(secs => $1) AND EXISTS (SELECT FROM nodes"
        "    WHERE heard_since < now() - make_interval(secs => $1) AND seen_at > now() - make_interval(secs => $2))))"
        "  FOR UPDATE SKIP LOCKED) RETURNING id",
        DB_INT(setting_int("scheduler.node_lost_s")), DB_INT(node_break_s()));
    ROW_FOREACH (row, rows)
        log_warning("node %s is lost", row_text(row, "id"));
}

/* Its anchor, deleted or not; or else the newest that it has of its own past. */
static PGresult *select_fallback(struct txn *txn, const struct sandbox *sandbox) {
    return db_query(
        txn->db,
        "SELECT id, kind, vcpu, memory_mib, disk_mib, micros(created_at) AS taken_at FROM snapshots"
        " WHERE manifest_sha256 IS NOT NULL AND needs <> '{}' AND (id = $2 OR (sandbox_id = $1 AND state = 'ready' AND origin = 'request'))"
        " ORDER BY id = $2 DESC, position DESC LIMIT 1 FOR SHARE",
        DB_TEXT(sandbox->id.text), DB_TEXT(sandbox->anchor_id.text));
}

static void fall_back(struct txn *txn, struct sandbox *sandbox) {
    AUTO_ROWS PGresult *rows = select_fallback(txn, sandbox);
    struct row row = FIRST_ROW(rows);
    Berth__Resources size = resources_from_row(row);
    int64_t taken_at = row_int(row, "taken_at");
    struct clock_text age = duration_format(MAX(clock_now() - taken_at, 0) / 1000000 * SECOND_MS);
    AUTO_FREE char *message =
        row_exists(row)
            ? xasprintf("node %s was lost; the sandbox is back at %s, taken at %s and then %s old",
                        sandbox->node_id.text, row_text(row, "id"), clock_format(taken_at).text, age.text)
            : xasprintf("node %s was lost, and the sandbox has no durable snapshot", sandbox->node_id.text);
    db_exec(txn->db, "UPDATE sandboxes SET lost_message = $2 WHERE id = $1", DB_TEXT(sandbox->id.text),
            DB_TEXT(message));
    sandbox->anchor_id = id_from(row_text(row, "id"));
    if (!row_exists(row))
        sandbox_fail(txn, sandbox, FAILURE_NODE_LOST, message);
    else if (streq(row_text(row, "kind"), "full") && resources_equal(&size, &sandbox->resources))
        sandbox_enter(txn, sandbox, STATE(SUSPENDED));
    else
        sandbox_enter(txn, sandbox, STATE(STOPPED));
    AUTO_JSON json_t *detail =
        json_pack("{ss so so so}", "node_id", sandbox->node_id.text, "snapshot_id",
                  json_text_or_null(row_text(row, "id")), "snapshot_taken_at", json_time(taken_at),
                  "snapshot_age", json_text_or_null(taken_at ? age.text : ""));
    AUTO_FREE char *text = json_line(detail);
    sandbox_announce(txn, sandbox, "node_lost", NULL, text);
}

void loss_apply(struct txn *txn, struct sandbox *sandbox) {
    Berth__State state = sandbox->state,
                 resting = *sandbox->operation_id.text ? sandbox->previous_state : state;
    struct error cause;
    error_set(&cause, ERR_SERVICE_UNAVAILABLE, "node %s was lost", sandbox->node_id.text);
    bool only_evicts =
        state == STATE(DELETING) ||
        ((state == STATE(SUSPENDING) || state == STATE(STOPPING)) && !*sandbox->working_id.text);
    bool has_served = sandbox->lost_state || resting == STATE(RUNNING) || resting == STATE(PAUSED);
    if (only_evicts || !has_served) {
        /* Nothing there is wanted. Should the node come back, its inventory shows the VM to strays.h. */
        Berth__Error reason = wire_error(&cause);
        Berth__Outcome outcome = BERTH__OUTCOME__INIT;
        outcome.error = only_evicts ? NULL : &reason;
        operation_take_answer(txn, sandbox, &(Berth__Report){.state = STATE(DELETED), .outcome = &outcome});
    } else {
        /* A rollback may yet take effect there. */
        sandbox->epoch += !sandbox->lost_state && (state == STATE(RESTORING) || state == STATE(STARTING));
        sandbox->lost_state = sandbox->lost_state ?: resting;
        snapshot_abandon(txn, sandbox);
        stray_leave(txn, sandbox);
        fall_back(txn, sandbox);
        if (*sandbox->operation_id.text)
            operation_end(txn, sandbox, "failed", &cause, NULL);
    }
    operations_advance(txn, sandbox);
}

bool losses_attend_to_one(struct txn *txn) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "SELECT " SANDBOX_COLUMNS " FROM sandboxes WHERE reserved AND " UNTROUBLED
        " AND node_id = ANY (ARRAY(SELECT id FROM nodes WHERE lost_at IS NOT NULL))"
        " AND EXISTS (SELECT FROM nodes WHERE lost_at IS NOT NULL) ORDER BY node_id LIMIT 1 FOR UPDATE SKIP LOCKED");
    AUTO_SANDBOX sandbox = {0};
    if (!sandbox_take_for_repair(txn, FIRST_ROW(rows), &sandbox))
        return false;
    loss_apply(txn, &sandbox);
    sandbox_store(txn, &sandbox);
    return true;
}
