/* The operations that freeze a sandbox or take its snapshot: pause, snapshot, suspend and stop. */
#include "base/clock.h"
#include "base/text.h"
#include "execs.h"
#include "model/wire_error.h"
#include "operations.h"
#include "quotas.h"
#include "snapshots.h"

static const struct error UNCONFIRMED = {ERR_OPERATION_FAILED,
                                         "the node did not confirm the snapshot's upload"};

static int start_pause(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    int r = operation_check(sandbox, TRIGGER_PAUSE, "pause", err);
    if (r != 0)
        return r;
    Berth__Assignment *assignment = ASSIGNMENT(PAUSE, pause, PB_EMPTY);
    assignment->if_idle = streq(op->cause, "idle");
    sandbox_enter(txn, sandbox, STATE(PAUSING));
    sandbox_assign(txn, sandbox, assignment);
    return OP_GOES_ON;
}

static int finish_pause(struct txn *txn, struct sandbox *sandbox, struct op *op, const Berth__Report *report,
                        struct error *err) {
    op->result = json_pack("{sb}", "flushed", !report->outcome->unflushed);
    sandbox_enter(txn, sandbox, STATE(PAUSED));
    return OP_SUCCEEDED;
}

const struct op_kind OP_PAUSE = {"pause_sandbox", start_pause, finish_pause};

static int assign_save(struct txn *txn, struct sandbox *sandbox, const struct op *op,
                       const Berth__SnapshotSandbox *asked, Berth__Origin origin, Berth__State state,
                       struct error *err) {
    if (snapshot_begin(txn, sandbox, asked, origin, err) < 0)
        return err->code;
    AUTO_PB Berth__Save *planned = asked->local ? NULL : snapshots_plan_uploads(txn, sandbox);
    Berth__Save save = planned ? *planned : (Berth__Save)BERTH__SAVE__INIT;
    save.image_id = sandbox->working_id.text;
    save.kind = asked->kind;
    save.origin = origin;
    Berth__Assignment *assignment = ASSIGNMENT(SAVE, save, &save);
    assignment->if_idle = streq(op->cause, "idle");
    sandbox->state = state;
    sandbox_assign(txn, sandbox, assignment);
    return OP_GOES_ON;
}

/* ---- Snapshots ---- */

static const Berth__SnapshotSandbox *asked_of(const struct op *op) {
    static const Berth__SnapshotSandbox AT_AN_INTERVAL = BERTH__SNAPSHOT_SANDBOX__INIT;
    return op->command ? op->command->snapshot : &AT_AN_INTERVAL;
}

static int start_snapshot(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    const Berth__SnapshotSandbox *asked = asked_of(op);
    Berth__State state = sandbox->state;
    bool has_disk =
        state == STATE(STOPPED) || (state == STATE(FAILED) && streq(sandbox->failure_code, FAILURE_CRASHED));
    if (has_disk && asked->kind == KIND(FULL))
        return error_set(err, ERR_FAILED_PRECONDITION,
                         "a sandbox that is %s has no memory; ask for the kind \"disk\"", STATE_NAME(state));
    if (state == STATE(FAILED) && !has_disk)
        return error_set(err, ERR_FAILED_PRECONDITION, "the sandbox has failed, and has no disk");
    /* That of one which is put away is durable, whatever was asked. */
    bool is_away = state == STATE(SUSPENDED) || state == STATE(STOPPED);
    if (op->command && (!asked->local || is_away) &&
        quota_claim(txn->db, sandbox->organization_id.text, (struct claim){.stores = true}, err) < 0)
        return err->code;
    if (!is_away)
        return assign_save(txn, sandbox, op, asked, op->command ? ORIGIN(REQUEST) : ORIGIN(INTERVAL), state,
                           err);
    op->result = json_pack("{ss}", "snapshot_id", snapshot_repeat(txn, sandbox, asked).text);
    return OP_SUCCEEDED;
}

static int finish_snapshot(struct txn *txn, struct sandbox *sandbox, struct op *op,
                           const Berth__Report *report, struct error *err) {
    struct id id = sandbox->working_id;
    const Berth__Outcome *outcome = report->outcome;
    if (!snapshots_confirm(txn, sandbox, outcome, !asked_of(op)->local))
        return (*err = UNCONFIRMED).code;
    op->result = json_pack("{ss sI}", "snapshot_id", id.text, "frozen_us", (json_int_t)outcome->frozen_us);
    if (asked_of(op)->kind == KIND(DISK))
        (void)json_object_set_new(op->result, "flushed",
                                  json_boolean(!outcome->unflushed && sandbox->state != STATE(FAILED)));
    return OP_SUCCEEDED;
}

const struct op_kind OP_SNAPSHOT = {"snapshot_sandbox", start_snapshot, finish_snapshot, .needs_key = true};

static int start_upload(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    AUTO_PB Berth__Save *save = sandbox->reserved ? snapshots_plan_uploads(txn, sandbox) : NULL;
    if (!save || save->n_uploads == 0)
        return OP_SUCCEEDED;
    save->kind = KIND(DISK);
    sandbox_assign(txn, sandbox, ASSIGNMENT(SAVE, save, save));
    return OP_GOES_ON;
}

static int finish_upload(struct txn *txn, struct sandbox *sandbox, struct op *op, const Berth__Report *report,
                         struct error *err) {
    (void)snapshots_confirm(txn, sandbox, report->outcome, true);
    return OP_SUCCEEDED;
}

const struct op_kind OP_UPLOAD = {"upload_snapshots", start_upload, finish_upload};

/* ---- Leaving the node ---- */

/* It may have been extended while the operation waited. */
static int check_ttl(const struct sandbox *sandbox, const struct op *op, struct error *err) {
    if (streq(op->cause, "ttl") && (!sandbox->expires_at || sandbox->expires_at > clock_now()))
        return error_set(err, ERR_CONFLICT, "the sandbox's ttl has changed");
    return 0;
}

/* Should it get back the VM that it had on a lost node, that is then put away too. */
static void note_wanted(struct sandbox *sandbox, Berth__State state) {
    if (sandbox->lost_state && (sandbox->state == state || sandbox->state == STATE(SUSPENDED)))
        sandbox->lost_state = state;
}

static int start_suspend(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    note_wanted(sandbox, STATE(SUSPENDED));
    return check_ttl(sandbox, op, err) ?: operation_check(sandbox, TRIGGER_SUSPEND, "suspend", err)
               ?: assign_save(txn, sandbox, op, &(Berth__SnapshotSandbox){.kind = KIND(FULL)},
                              ORIGIN(SUSPEND), STATE(SUSPENDING), err);
}

static int start_stop(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    note_wanted(sandbox, STATE(STOPPED));
    int r = check_ttl(sandbox, op, err) ?: operation_check(sandbox, TRIGGER_STOP, "stop", err);
    if (r != 0)
        return r;
    if (sandbox->state != STATE(SUSPENDED))
        return assign_save(txn, sandbox, op, &(Berth__SnapshotSandbox){.kind = KIND(DISK)}, ORIGIN(STOP),
                           STATE(STOPPING), err);
    /* Its guest flushed before it was suspended, so that snapshot's disk serves. */
    sandbox->epoch++;
    sandbox_enter(txn, sandbox, STATE(STOPPED));
    execs_review(txn, sandbox);
    return OP_SUCCEEDED;
}

/* Two steps: the frozen VM stays until its snapshot is committed here, and only then is it evicted. */
static int finish_leaving(struct txn *txn, struct sandbox *sandbox, struct op *op,
                          const Berth__Report *report, struct error *err) {
    if (*sandbox->working_id.text) {
        if (!snapshots_confirm(txn, sandbox, report->outcome, true))
            return (*err = UNCONFIRMED).code;
        op->result = json_pack("{ss sb}", "snapshot_id", sandbox->anchor_id.text, "flushed",
                               !report->outcome->unflushed);
        sandbox_assign_eviction(txn, sandbox);
        return OP_GOES_ON;
    }
    sandbox->epoch += sandbox->state == STATE(STOPPING);
    sandbox_enter(txn, sandbox, lifecycle_next(sandbox->state, TRIGGER_DONE));
    op->result = json_loads(op->progress, 0, NULL);
    return OP_SUCCEEDED;
}

const struct op_kind OP_SUSPEND = {"suspend_sandbox", start_suspend, finish_leaving, .needs_key = true};
const struct op_kind OP_STOP = {"stop_sandbox", start_stop, finish_leaving, .needs_key = true};
