#include "saves.h"

#include "base/text.h"
#include "model/wire_error.h"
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

/* ---- Steps ---- */

int save_assign(struct txn *txn, struct sandbox *sandbox, const struct op *op,
                const Berth__SnapshotSandbox *asked, Berth__Origin origin, int64_t grace_ms,
                struct error *err) {
    if (snapshot_begin(txn, sandbox, asked, origin, err) < 0)
        return err->code;
    AUTO_PB Berth__Upload *upload = asked->local ? NULL : upload_plan(txn, sandbox, sandbox->working_id.text);
    Berth__Save save = BERTH__SAVE__INIT;
    save.image_id = sandbox->working_id.text;
    save.kind = asked->kind;
    save.origin = origin;
    save.uploads = &upload;
    save.n_uploads = upload != NULL;
    save.grace_ms = grace_ms;
    Berth__Assignment *assignment = ASSIGNMENT(SAVE, save, &save);
    assignment->if_idle = streq(op->cause, "idle");
    sandbox_assign(txn, sandbox, assignment);
    return OP_GOES_ON;
}

int save_confirm(struct txn *txn, struct sandbox *sandbox, const Berth__Report *report, struct error *err) {
    return snapshot_confirm(txn, sandbox, report->outcome, true) ? 0 : (*err = UNCONFIRMED).code;
}

bool save_assign_upload(struct txn *txn, struct sandbox *sandbox, struct op *op, enum upload_scope scope) {
    struct id id = upload_next(txn, sandbox, sandbox->node_id.text, scope);
    if (!*id.text)
        return false;
    AUTO_PB Berth__Upload *upload = upload_plan(txn, sandbox, id.text);
    Berth__Save save = BERTH__SAVE__INIT;
    save.kind = KIND(DISK);
    save.uploads = &upload;
    save.n_uploads = 1;
    Berth__Assignment *assignment = ASSIGNMENT(SAVE, save, &save);
    assignment->if_idle = streq(op->cause, "idle");
    sandbox_assign(txn, sandbox, assignment);
    op->result = json_pack("{ss}", "uploading", id.text);
    return true;
}

int save_end_upload(struct txn *txn, struct sandbox *sandbox, const struct op *op,
                    const Berth__Outcome *outcome, struct error *err) {
    AUTO_JSON json_t *progress = json_loads(op->progress, 0, NULL);
    const char *id = json_member_text(progress, "uploading");
    if (outcome && upload_confirm(txn, sandbox, id, outcome))
        return 0;
    AUTO_ROWS PGresult *rows =
        db_query(txn->db, "SELECT FROM snapshots WHERE id = $1 AND state = 'ready'", DB_TEXT(id));
    if (!row_exists(FIRST_ROW(rows)))
        return 0;
    if (outcome)
        *err = UNCONFIRMED;
    return error_wrap(err, "cannot store %s", id);
}

/* ---- Snapshots ---- */

static const Berth__SnapshotSandbox *asked_of(const struct op *op) {
    static const Berth__SnapshotSandbox AT_AN_INTERVAL = BERTH__SNAPSHOT_SANDBOX__INIT;
    return op->command ? op->command->snapshot : &AT_AN_INTERVAL;
}

static int start_snapshot(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    const Berth__SnapshotSandbox *asked = asked_of(op);
    Berth__State state = sandbox->state;
    bool has_disk = state == STATE(STOPPED) || (state == STATE(FAILED) && sandbox_keeps_disk(sandbox));
    if (has_disk && asked->kind == KIND(FULL))
        return error_set(err, ERR_FAILED_PRECONDITION,
                         "a sandbox that is %s has no memory; ask for the kind \"disk\"", STATE_NAME(state));
    if (state == STATE(FAILED) && !has_disk)
        return error_set(err, ERR_FAILED_PRECONDITION, "the sandbox has failed, and has no disk");
    /* That of one which is put away is durable, whatever was asked. */
    bool is_away = !lifecycle_holds_vm(state) && !sandbox->store_at;
    if (op->command && (!asked->local || is_away) &&
        quota_claim(txn->db, sandbox->organization_id.text, (struct claim){.stores = true}, err) < 0)
        return err->code;
    if (!is_away)
        return save_assign(txn, sandbox, op, asked, op->command ? ORIGIN(REQUEST) : ORIGIN(INTERVAL), 0, err);
    op->result = json_pack("{ss}", "snapshot_id", snapshot_repeat(txn, sandbox, asked).text);
    return OP_SUCCEEDED;
}

static int finish_snapshot(struct txn *txn, struct sandbox *sandbox, struct op *op,
                           const Berth__Report *report, struct error *err) {
    struct id id = sandbox->working_id;
    const Berth__Outcome *outcome = report->outcome;
    bool durable = !asked_of(op)->local, has_failed = sandbox->state == STATE(FAILED);
    if (!snapshot_confirm(txn, sandbox, outcome, durable))
        return (*err = UNCONFIRMED).code;
    /* The store takes uploads, so one that it has refused before gets another try. */
    if (durable && *upload_next(txn, sandbox, sandbox->node_id.text, UPLOAD_CRASHED).text)
        operation_enqueue(txn, sandbox, &OP_UPLOAD, "crash");
    op->result = json_pack("{ss sI sb}", "snapshot_id", id.text, "frozen_us", (json_int_t)outcome->frozen_us,
                           "flushed", !outcome->unflushed && !has_failed);
    return OP_SUCCEEDED;
}

const struct op_kind OP_SNAPSHOT = {"snapshot_sandbox", start_snapshot, finish_snapshot, .needs_key = true};

/* ---- The disks that crashes have left ---- */

static int start_upload(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    return sandbox->reserved && save_assign_upload(txn, sandbox, op, UPLOAD_CRASHED) ? OP_GOES_ON
                                                                                     : OP_SUCCEEDED;
}

static int finish_upload(struct txn *txn, struct sandbox *sandbox, struct op *op, const Berth__Report *report,
                         struct error *err) {
    return save_end_upload(txn, sandbox, op, report->outcome, err) ?: start_upload(txn, sandbox, op, err);
}

const struct op_kind OP_UPLOAD = {"upload_snapshots", start_upload, finish_upload};
