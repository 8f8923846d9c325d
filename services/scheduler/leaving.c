#include "leaving.h"

#include "base/clock.h"
#include "base/text.h"
#include "db/node.h"
#include "execs.h"
#include "loads.h"
#include "model/platform.h"
#include "model/policy.h"
#include "model/wire_error.h"
#include "queue.h"
#include "saves.h"

enum {
    /* Before the disk of one that has failed is tried again. */
    RETRY_MS = 30000
};

/* It may have been extended while the operation waited. */
static int check_ttl(const struct sandbox *sandbox, const struct op *op, struct error *err) {
    if (streq(op->cause, "ttl") && (!sandbox->expires_at || sandbox->expires_at > clock_now()))
        return error_set(err, ERR_CONFLICT, "the sandbox's ttl has changed");
    return 0;
}

static int64_t grace_of(const struct op *op) {
    return op->kind == &OP_STOP && op->command ? op->command->stop->grace_ms : 0;
}

/* The run of one that Berth only moves, or puts away for a time, goes on. */
static int end_run(struct sandbox *sandbox, const struct op *op) {
    if (sandbox->policy.ttl_scope == SPAN(RUN) && !streq(op->cause, "shutdown") && !streq(op->cause, "drain"))
        sandbox_set_ttl(sandbox, NEVER);
    return OP_SUCCEEDED;
}

/* The next upload, or else the save. */
static int go_on(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    if (check_ttl(sandbox, op, err) < 0)
        return err->code;
    if (save_assign_upload(txn, sandbox, op, UPLOAD_ALL))
        return OP_GOES_ON;
    if (op->kind == &OP_STORE_DISK)
        return save_assign(txn, sandbox, op, &(Berth__SnapshotSandbox){.kind = KIND(DISK)}, ORIGIN(CRASH), 0,
                           err);
    bool stops = op->kind == &OP_STOP;
    Berth__State before = TAKE_AS(sandbox->state, stops ? STATE(STOPPING) : STATE(SUSPENDING));
    int r = save_assign(txn, sandbox, op, &(Berth__SnapshotSandbox){.kind = stops ? KIND(DISK) : KIND(FULL)},
                        stops ? ORIGIN(STOP) : ORIGIN(SUSPEND), grace_of(op), err);
    if (r < 0)
        sandbox->state = before;
    return r;
}

/* ---- A stop of one that is suspended ---- */

static bool began_asleep(const struct sandbox *sandbox) {
    return sandbox->previous_state == STATE(SUSPENDED);
}

static bool is_loading(const struct sandbox *sandbox) {
    return began_asleep(sandbox) && streq(sandbox->working_id.text, sandbox->anchor_id.text);
}

/* Its guest flushed before it was suspended, so that snapshot's disk serves. */
static int drop_memory(struct txn *txn, struct sandbox *sandbox, struct op *op) {
    sandbox->epoch++;
    sandbox->working_id = id_from("");
    sandbox_enter(txn, sandbox, STATE(STOPPED));
    execs_review(txn, sandbox);
    op->result = json_pack("{sb}", "graceful", false);
    return end_run(sandbox, op);
}

/* A stop is the way back for memory that will never load. Memory that may load later is not given up. */
static int cannot_load(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    if (err->code == ERR_DAMAGED)
        return drop_memory(txn, sandbox, op);
    return error_wrap(
        err, "cannot wake the sandbox to signal its processes (a grace of 0s stops it without that)");
}

/* Also one that is silent for now. */
static bool some_node_can_load(struct txn *txn, const struct snapshot *snapshot) {
    AUTO_ROWS PGresult *rows = db_query(txn->db, "SELECT DISTINCT platform FROM nodes WHERE lost_at IS NULL");
    bool found = PQntuples(rows) == 0;
    ROW_FOREACH (row, rows)
        found |= platform_can_load(row_text(row, "platform"), snapshot->platform);
    return found;
}

/* Its processes have had their signal, but the snapshot that it slept in still has them. So it goes back
 * there. */
static int sleep_again(struct txn *txn, struct sandbox *sandbox, struct op *op, const struct error *err) {
    snapshot_abandon(txn, sandbox);
    op->result =
        json_pack("{ss so}", "error_code", CODE_NAME(wire_code(err->code)), "error", json_text(err->message));
    sandbox_assign_eviction(txn, sandbox);
    return OP_GOES_ON;
}

static int load_to_stop(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    /* A load would give up the VM that it has on a lost node. */
    if (grace_of(op) == NEVER || sandbox->lost_state)
        return drop_memory(txn, sandbox, op);
    AUTO_SNAPSHOT snapshot = {0};
    if (snapshot_find_anchor(txn, sandbox, &snapshot, err) < 0)
        return err->code;
    if (!some_node_can_load(txn, &snapshot))
        return drop_memory(txn, sandbox, op);
    /* The quota does not count so short a run. */
    struct wish wish = {sandbox->organization_id.text, demand_of(sandbox, &snapshot, false), .moves = true};
    if (queue_find_room(txn, &wish, &sandbox->node_id, err) < 0)
        return cannot_load(txn, sandbox, op, err);
    sandbox->reserved = true;
    sandbox_enter(txn, sandbox, STATE(STOPPING));
    load_assign(txn, sandbox, (Berth__Load){.same_epoch = true}, &snapshot);
    return OP_GOES_ON;
}

/* ---- Suspend and stop ---- */

/* Should it get back the VM that it had on a lost node, that is then put away too. */
static void note_wanted(struct sandbox *sandbox, Berth__State state) {
    if (sandbox->lost_state && (sandbox->state == state || sandbox->state == STATE(SUSPENDED)))
        sandbox->lost_state = state;
}

static int start(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    bool stops = op->kind == &OP_STOP;
    note_wanted(sandbox, stops ? STATE(STOPPED) : STATE(SUSPENDED));
    if (check_ttl(sandbox, op, err) < 0)
        return err->code;
    int r = operation_check(sandbox, stops ? TRIGGER_STOP : TRIGGER_SUSPEND, stops ? "stop" : "suspend", err);
    if (r != OP_GOES_ON)
        return r < 0 ? r : end_run(sandbox, op);
    return sandbox->state == STATE(SUSPENDED) ? load_to_stop(txn, sandbox, op, err)
                                              : go_on(txn, sandbox, op, err);
}

static bool is_uploading(const struct sandbox *sandbox) {
    return !*sandbox->working_id.text && sandbox->state == sandbox->previous_state;
}

static int finish(struct txn *txn, struct sandbox *sandbox, struct op *op, const Berth__Report *report,
                  struct error *err) {
    const Berth__Outcome *outcome = report->outcome;
    if (is_loading(sandbox)) {
        return go_on(txn, sandbox, op, err);
    }
    if (is_uploading(sandbox))
        return save_end_upload(txn, sandbox, op, outcome, err) ?: go_on(txn, sandbox, op, err);
    if (*sandbox->working_id.text) {
        if (save_confirm(txn, sandbox, report, err) < 0)
            return began_asleep(sandbox) ? sleep_again(txn, sandbox, op, err) : err->code;
        op->result =
            json_pack("{ss sb}", "snapshot_id", sandbox->anchor_id.text, "flushed", !outcome->unflushed);
        if (op->kind == &OP_STOP)
            (void)json_object_set_new(op->result, "graceful", json_boolean(outcome->graceful));
        sandbox_assign_eviction(txn, sandbox);
        return OP_GOES_ON;
    }
    AUTO_JSON json_t *progress = json_loads(op->progress, 0, NULL);
    if (json_object_get(progress, "error"))
        return error_of_code(err, json_member_text(progress, "error_code"),
                             json_member_text(progress, "error"));
    sandbox->epoch += sandbox->state == STATE(STOPPING);
    sandbox_enter(txn, sandbox, lifecycle_next(sandbox->state, TRIGGER_DONE));
    op->result = TAKE(progress);
    return end_run(sandbox, op);
}

static int step_failed(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    if (is_loading(sandbox))
        return cannot_load(txn, sandbox, op, err);
    if (is_uploading(sandbox))
        return save_end_upload(txn, sandbox, op, NULL, err) ?: go_on(txn, sandbox, op, err);
    return began_asleep(sandbox) && *sandbox->working_id.text ? sleep_again(txn, sandbox, op, err)
                                                              : err->code;
}

const struct op_kind OP_SUSPEND = {"suspend_sandbox", start, finish, .needs_key = true,
                                   .step_failed = step_failed};
const struct op_kind OP_STOP = {"stop_sandbox", start, finish, .needs_key = true, .step_failed = step_failed};

/* ---- The disk of one that has failed ---- */

static int start_store(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    return sandbox->state == STATE(FAILED) && sandbox->store_at ? go_on(txn, sandbox, op, err) : OP_SUCCEEDED;
}

static int finish_store(struct txn *txn, struct sandbox *sandbox, struct op *op, const Berth__Report *report,
                        struct error *err) {
    if (is_uploading(sandbox))
        return finish(txn, sandbox, op, report, err);
    if (save_confirm(txn, sandbox, report, err) < 0)
        return err->code;
    sandbox->store_at = 0;
    op->result = json_pack("{ss}", "snapshot_id", sandbox->anchor_id.text);
    return OP_SUCCEEDED;
}

const struct op_kind OP_STORE_DISK = {"store_disk", start_store, finish_store, .needs_key = true,
                                      .step_failed = step_failed};

bool failed_store_one(struct txn *txn) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db, "SELECT " SANDBOX_COLUMNS
                 " FROM sandboxes s WHERE store_at <= now() AND operation_id IS NULL AND " UNTROUBLED
                 " AND EXISTS (SELECT FROM nodes WHERE id = s.node_id AND NOT " NODE_IS_SILENT ")"
                 " AND organization_id NOT IN (SELECT organization_id FROM organization_keys WHERE revoked)"
                 " LIMIT 1 FOR UPDATE SKIP LOCKED");
    AUTO_SANDBOX sandbox = {0};
    if (!sandbox_take_for_repair(txn, FIRST_ROW(rows), &sandbox))
        return false;
    sandbox.store_at = clock_now() + RETRY_MS * INT64_C(1000);
    operation_enqueue(txn, &sandbox, &OP_STORE_DISK, "crash");
    sandbox_store(txn, &sandbox);
    return true;
}
