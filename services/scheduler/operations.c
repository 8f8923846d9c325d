#include "operations.h"

#include "base/fs.h"
#include "base/text.h"
#include "db/operation.h"
#include "drain.h"
#include "execs.h"
#include "fork.h"
#include "model/wire_error.h"
#include "queue.h"
#include "revoked.h"
#include "snapshots.h"

enum {
    QUEUED_MAX = 64
};

static const struct op_kind *const KINDS[] = {&OP_CREATE,
                                              &OP_DELETE,
                                              &OP_PAUSE,
                                              &OP_SUSPEND,
                                              &OP_STOP,
                                              &OP_WAKE,
                                              &OP_SNAPSHOT,
                                              &OP_ROLLBACK,
                                              &OP_FORK,
                                              &OP_RECOVER,
                                              &OP_UPLOAD,
                                              &OP_APPLY_POLICY,
                                              &OP_SET_NETWORK_POLICY,
                                              &OP_EXEC,
                                              &OP_ADOPT,
                                              &OP_STORE_DISK};

int operation_check(const struct sandbox *sandbox, enum trigger trigger, const char *verb,
                    struct error *err) {
    Berth__State next = lifecycle_next(sandbox->state, trigger);
    if (next == STATE(UNKNOWN))
        return error_set(err, ERR_FAILED_PRECONDITION, "cannot %s a sandbox that is %s", verb,
                         STATE_NAME(sandbox->state));
    return next == sandbox->state;
}

/* ---- Rows ---- */

static Berth__Operation *insert(struct txn *txn, const struct sandbox *sandbox, const struct op *op,
                                bool queued) {
    /* A create needs its command only to start. */
    bool keeps_command = op->command && op->kind != &OP_CREATE;
    AUTO_BYTES struct bytes command = keeps_command ? pb_pack(&op->command->base) : (struct bytes){0};
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "INSERT INTO operations (id, project_id, sandbox_id, kind, cause, request_id, command, parent_id, state, started_at, pull_id)"
        " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, CASE WHEN $9 THEN 'queued' ELSE 'running' END,"
        "  CASE WHEN NOT $9 THEN now() END, $10) RETURNING " OPERATION_COLUMNS,
        DB_TEXT(op->id.text), DB_TEXT(sandbox->project_id.text), DB_TEXT(sandbox->id.text),
        DB_TEXT(op->kind->name), DB_TEXT(op->cause), DB_TEXT(op->command ? op->command->request_id : ""),
        DB_BYTES(command.data, command.size), DB_TEXT(op->parent_id), DB_BOOL(queued), DB_TEXT(op->pull_id));
    return operation_from_row(FIRST_ROW(rows));
}

Berth__Operation *operation_record_done(struct txn *txn, const Berth__Command *command, const char *kind,
                                        const char *sandbox_id, const char *snapshot_id, const char *result) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "INSERT INTO operations (id, project_id, sandbox_id, snapshot_id, kind, request_id, state, result, started_at, completed_at)"
        " VALUES ($1, $2, $3, $4, $5, $6, 'succeeded', $7, now(), now()) RETURNING " OPERATION_COLUMNS,
        DB_TEXT(command->id), DB_TEXT(command->project_id), DB_TEXT(sandbox_id), DB_TEXT(snapshot_id),
        DB_TEXT(kind), DB_TEXT(command->request_id), DB_TEXT(result));
    return operation_from_row(FIRST_ROW(rows));
}

/* Ends the operation with that id, or with NULL all that are open. Returns the last of them. */
static Berth__Operation *close_rows(struct txn *txn, struct sandbox *sandbox, const char *id,
                                    const char *state, const struct error *err, const struct op *op) {
    /* A message may quote a guest, and the database takes only UTF-8. */
    AUTO_FREE char *message = err ? text_printable(err->message) : NULL;
    AUTO_FREE char *result = err ? NULL : op->result ? json_line(op->result) : xstrdup("{}");
    AUTO_BYTES struct bytes exec = op->exec_result ? pb_pack(&op->exec_result->base) : (struct bytes){0};
    struct pb_name code = pb_enum_name(&berth__code__descriptor, err ? wire_code(err->code) : 0);
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "UPDATE operations SET state = $3, error_code = $4, error_message = $5, result = $6, command = NULL, progress = NULL,"
        "  pull_id = NULL, exec_result = $7, completed_at = now(), updated_at = now()"
        " WHERE sandbox_id = $1 AND completed_at IS NULL AND id = coalesce($2, id) RETURNING parent_id, " OPERATION_COLUMNS,
        DB_TEXT(sandbox->id.text), DB_TEXT(id), DB_TEXT(state), DB_TEXT(err ? code.text : NULL),
        DB_TEXT(message), DB_TEXT(result), DB_BYTES(exec.data, exec.size));
    Berth__Operation *last = NULL;
    ROW_FOREACH (row, rows) {
        pb_free(last);
        last = operation_from_row(row);
        sandbox_announce(txn, sandbox, op->event_type, last, op->event_detail);
        if (!row_is_null(row, "parent_id"))
            txn_follow_up(txn, fork_settle, row_text(row, "parent_id"));
    }
    if (!op->aside) {
        sandbox->operation_id = sandbox->working_id = id_from("");
        bytes_done(&sandbox->assignment);
    }
    return last;
}

/* Takes what a kind's function returned. Returns the operation if it has ended, for the caller to free. */
static Berth__Operation *settle(struct txn *txn, struct sandbox *sandbox, struct op *op, int result,
                                const struct error *err) {
    Berth__Operation *ended = NULL;
    /* A timer's operation is called off when its reason has gone. */
    bool called_off = result == ERR_CONFLICT && (streq(op->cause, "idle") || streq(op->cause, "ttl"));
    if (result != OP_GOES_ON)
        ended = close_rows(txn, sandbox, op->kind == &OP_DELETE ? NULL : op->id.text,
                           result > 0   ? "succeeded"
                           : called_off ? "canceled"
                                        : "failed",
                           result < 0 ? err : NULL, op);
    AUTO_FREE char *progress = result == OP_GOES_ON && op->result ? json_line(op->result) : NULL;
    if (progress)
        db_exec(txn->db, "UPDATE operations SET progress = $2 WHERE id = $1", DB_TEXT(op->id.text),
                DB_TEXT(progress));
    json_decref(TAKE(op->result));
    free(TAKE(op->event_detail));
    return ended;
}

void operation_end(struct txn *txn, struct sandbox *sandbox, const char *state, const struct error *err,
                   json_t *result) {
    pb_free(close_rows(txn, sandbox, PATH("%s", sandbox->operation_id.text), state, err,
                       &(struct op){.result = result}));
    json_decref(result);
}

void operation_end_aside(struct txn *txn, struct sandbox *sandbox, struct op *op, const struct error *err) {
    op->aside = true;
    pb_free(settle(txn, sandbox, op, err ? err->code : OP_SUCCEEDED, err));
}

/* ---- Starting ---- */

static int start(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    op->aside |= op->kind->runs_aside;
    if (op->kind->needs_key && revoked_check(txn->db, sandbox->organization_id.text, err) < 0)
        return err->code;
    if (op->kind != &OP_DELETE && !op->aside)
        sandbox->previous_state = sandbox->state;
    int r = op->kind->start(txn, sandbox, op, err);
    if (r == OP_GOES_ON && !op->aside)
        sandbox->operation_id = op->id;
    return r;
}

static void announce_start(struct txn *txn, struct sandbox *sandbox, const struct op *op,
                           Berth__Operation *operation) {
    if (sandbox->announced != sandbox->state)
        sandbox_announce(txn, sandbox, op->event_type, operation, op->event_detail);
}

/* One that waits for room must not hold up a narrower policy, and then start under the old one. */
static bool goes_ahead(struct txn *txn, const struct sandbox *sandbox, const struct op *op) {
    if (op->kind != &OP_SET_NETWORK_POLICY || !*sandbox->operation_id.text || sandbox->reserved)
        return false;
    AUTO_ROWS PGresult *earlier = db_query(
        txn->db, "SELECT FROM operations WHERE sandbox_id = $1 AND completed_at IS NULL AND kind = $2",
        DB_TEXT(sandbox->id.text), DB_TEXT(op->kind->name));
    return !row_exists(FIRST_ROW(earlier));
}

/* A narrower policy, or a pause, must not wait for an upload that nobody asked for. Its node asks again soon.
 */
static void cancel_interval_snapshot(struct txn *txn, struct sandbox *sandbox, const struct op *op) {
    if ((op->kind != &OP_SET_NETWORK_POLICY && op->kind != &OP_PAUSE) || !*sandbox->operation_id.text ||
        sandbox->queued)
        return;
    AUTO_ROWS PGresult *rows =
        db_query(txn->db, "SELECT FROM operations WHERE id = $1 AND cause = 'interval'",
                 DB_TEXT(sandbox->operation_id.text));
    if (!row_exists(FIRST_ROW(rows)))
        return;
    snapshot_abandon(txn, sandbox);
    operation_end(txn, sandbox, "canceled",
                  &(struct error){ERR_OPERATION_FAILED, "it gave way to a more urgent operation"}, NULL);
}

int operation_submit(struct txn *txn, struct sandbox *sandbox, struct op op, Berth__Operation **out,
                     struct error *err) {
    bool requested = streq(op.cause, "request"), is_delete = op.kind == &OP_DELETE;
    bool gone = sandbox->state == STATE(DELETING) || sandbox->state == STATE(DELETED);
    cancel_interval_snapshot(txn, sandbox, &op);
    op.aside = goes_ahead(txn, sandbox, &op);
    bool queued = *sandbox->operation_id.text && !is_delete && !op.aside;
    if (gone && !is_delete)
        return error_set(err, ERR_NOT_FOUND, "the sandbox %s was deleted", sandbox->id.text);
    /* Berth's own are few, since none is added while another of its cause waits. */
    if (queued && op.command && sandbox->queued >= QUEUED_MAX)
        return error_set(err, ERR_RATE_LIMITED, "%d operations already wait for this sandbox", QUEUED_MAX);
    if (is_delete && !gone) {
        sandbox->queued = 0;
        if (TAKE_AS(sandbox->execs, 0) + TAKE_AS(sandbox->forks, 0) || *sandbox->operation_id.text) {
            (void)queue_leave(txn, sandbox);
            snapshot_abandon(txn, sandbox);
            sandbox_enter(txn, sandbox, lifecycle_next(sandbox->state, TRIGGER_DELETE));
            pb_free(close_rows(txn, sandbox, NULL, "canceled",
                               &(struct error){ERR_OPERATION_FAILED, "the sandbox was deleted"}, &op));
        }
    }

    int r = queued ? OP_GOES_ON : start(txn, sandbox, &op, err);
    if (r < 0 && requested)
        return r;
    sandbox->queued += queued;
    AUTO_PB Berth__Operation *operation = insert(txn, sandbox, &op, queued || op.waits);
    if (r == OP_GOES_ON)
        announce_start(txn, sandbox, &op, operation);
    AUTO_PB Berth__Operation *ended = settle(txn, sandbox, &op, r, err);
    if (out)
        *out = TAKE(ended) ?: TAKE(operation);
    return 0;
}

void operation_enqueue(struct txn *txn, struct sandbox *sandbox, const struct op_kind *kind,
                       const char *cause) {
    AUTO_ROWS PGresult *same =
        !sandbox->queued ? NULL
                         : db_query(txn->db,
                                    "SELECT FROM operations WHERE sandbox_id = $1 AND completed_at IS NULL"
                                    " AND state = 'queued' AND kind = $2 AND cause = $3",
                                    DB_TEXT(sandbox->id.text), DB_TEXT(kind->name), DB_TEXT(cause));
    if (!row_exists(FIRST_ROW(same)))
        (void)operation_submit(txn, sandbox, (struct op){id_new("op_"), kind, cause}, NULL,
                               &(struct error){0});
}

/* Borrows from the row. The caller frees *command. */
static struct op op_from_row(struct txn *txn, struct row row, Berth__Command **command) {
    FORMAT(txn->request_id, "%s", row_text(row, "request_id"));
    struct op op = {id_from(row_text(row, "id")), .cause = row_text(row, "cause"),
                    .progress = row_text(row, "progress")};
    op.command = *command = row_message(row, "command", &berth__command__descriptor);
    for (size_t i = 0; i < COUNT(KINDS); i++)
        op.kind = streq(KINDS[i]->name, row_text(row, "kind")) ? KINDS[i] : op.kind;
    return op;
}

#define MARK_RUNNING                                                                                         \
    "UPDATE operations SET state = 'running', started_at = now(), updated_at = now(), assigned_at = now()"

Berth__Operation *operation_proceed(struct txn *txn, const struct sandbox *sandbox) {
    AUTO_ROWS PGresult *rows = db_query(txn->db, MARK_RUNNING " WHERE id = $1 RETURNING " OPERATION_COLUMNS,
                                        DB_TEXT(sandbox->operation_id.text));
    FORMAT(txn->request_id, "%s", row_text(FIRST_ROW(rows), "request_id"));
    return operation_from_row(FIRST_ROW(rows));
}

void operations_advance(struct txn *txn, struct sandbox *sandbox) {
    execs_review(txn, sandbox);
    while (!*sandbox->operation_id.text && sandbox->queued > 0) {
        sandbox->queued--;
        AUTO_ROWS PGresult *rows = db_query(
            txn->db,
            MARK_RUNNING
            " WHERE id = (SELECT id FROM operations WHERE sandbox_id = $1 AND completed_at IS NULL AND state = 'queued' ORDER BY position LIMIT 1)"
            " RETURNING command, progress, " OPERATION_COLUMNS,
            DB_TEXT(sandbox->id.text));
        AUTO_PB Berth__Command *command = NULL;
        AUTO_PB Berth__Operation *operation = operation_from_row(FIRST_ROW(rows));
        struct op op = op_from_row(txn, FIRST_ROW(rows), &command);
        struct error err = {ERR_OPERATION_FAILED, "a newer Berth accepted this operation"};
        int r = op.kind ? start(txn, sandbox, &op, &err) : err.code;
        if (op.waits)
            db_exec(txn->db, "UPDATE operations SET state = 'queued', started_at = NULL WHERE id = $1",
                    DB_TEXT(op.id.text));
        if (r == OP_GOES_ON)
            announce_start(txn, sandbox, &op, operation);
        pb_free(settle(txn, sandbox, &op, r, &err));
    }
}

/* ---- A node's answer ---- */

/* A failed step leaves the sandbox as it was, as far as its node still has it. */
static void fall_back(struct txn *txn, struct sandbox *sandbox, const struct op *op,
                      const Berth__Report *report, const struct error *err) {
    snapshot_abandon(txn, sandbox);
    bool node_has_it = report->state != STATE(DELETED);
    if (streq(op->cause, "drain"))
        drain_note_obstacle(txn, sandbox, err);
    if (op->kind == &OP_CREATE)
        sandbox_fail(txn, sandbox,
                     err->code == ERR_CAPACITY_UNAVAILABLE ? "capacity_unavailable" : FAILURE_START,
                     err->message);
    else if (op->kind == &OP_RECOVER)
        sandbox_fail(txn, sandbox, node_has_it ? FAILURE_CRASHED : FAILURE_LOST, err->message);
    else
        sandbox_enter(txn, sandbox, sandbox->previous_state);
}

static int take_outcome(struct txn *txn, struct sandbox *sandbox, struct op *op, const Berth__Report *report,
                        struct error *err) {
    if (!op->kind)
        return error_set(err, ERR_OPERATION_FAILED, "a newer Berth accepted this operation");
    if (!report->outcome->error)
        return op->kind->finish ? op->kind->finish(txn, sandbox, op, report, err) : OP_SUCCEEDED;
    error_from_wire(err, report->outcome->error);
    return op->kind->step_failed ? op->kind->step_failed(txn, sandbox, op, err) : err->code;
}

void operation_take_answer(struct txn *txn, struct sandbox *sandbox, const Berth__Report *report) {
    AUTO_ROWS PGresult *rows =
        db_query(txn->db, "SELECT command, progress, " OPERATION_COLUMNS " FROM operations WHERE id = $1",
                 DB_TEXT(sandbox->operation_id.text));
    AUTO_PB Berth__Command *command = NULL;
    struct op op = op_from_row(txn, FIRST_ROW(rows), &command);
    struct error err;
    bytes_done(&sandbox->assignment);
    int r = take_outcome(txn, sandbox, &op, report, &err);
    if (r < 0) {
        fall_back(txn, sandbox, &op, report, &err);
    } else if (r == OP_GOES_ON && op.aside) {
        sandbox->operation_id = sandbox->working_id = id_from("");
    } else if (r == OP_GOES_ON) {
        AUTO_PB Berth__Operation *operation = operation_from_row(FIRST_ROW(rows));
        announce_start(txn, sandbox, &op, operation);
    }
    pb_free(settle(txn, sandbox, &op, r, &err));
}
