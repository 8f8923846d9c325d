#include "strays.h"

#include "base/log.h"
#include "base/text.h"
#include "model/policy.h"
#include "nodes.h"
#include "operations.h"
#include "queue.h"
#include "snapshots.h"
#include "uploads.h"

enum {
    REPEAT_S = 5,
    /* After an upload has failed. */
    RETRY_S = 15
};

enum phase {
    PHASE_LEFT,
    PHASE_PAUSE,
    PHASE_SAVE,
    PHASE_UPLOAD,
    PHASE_EVICT
};
static const char *const PHASES[] = {"left", "pause", "save", "upload", "evict"};

struct stray {
    struct id node_id, snapshot_id;
    uint64_t generation, step;
    Berth__Resources size;
    enum phase phase;
};

static void insert(struct txn *txn, const struct sandbox *sandbox, const char *node_id, uint64_t generation,
                   uint64_t step, const Berth__Resources *size) {
    db_exec(
        txn->db,
        "INSERT INTO strays (sandbox_id, node_id, organization_id, generation, step, vcpu, memory_mib, disk_mib, phase)"
        " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 'left')",
        DB_TEXT(sandbox->id.text), DB_TEXT(node_id), DB_TEXT(sandbox->organization_id.text),
        DB_INT(generation), DB_INT(step), DB_INT(size->vcpu), DB_INT(size->memory_mib),
        DB_INT(size->disk_mib));
}

void stray_leave(struct txn *txn, struct sandbox *sandbox) {
    insert(txn, sandbox, sandbox->node_id.text, sandbox->generation, sandbox->step, &sandbox->resources);
    db_exec(
        txn->db,
        "UPDATE snapshots SET state = 'away' WHERE sandbox_id = $1 AND state = 'ready' AND manifest_sha256 IS NULL",
        DB_TEXT(sandbox->id.text));
    sandbox->reserved = false;
}

static bool is_deleted(const struct sandbox *sandbox) {
    return sandbox->state == STATE(DELETING) || sandbox->state == STATE(DELETED);
}

void stray_suspect(struct txn *txn, const struct sandbox *sandbox, const char *node_id, uint64_t generation) {
    if (is_deleted(sandbox))
        sandbox_evict(txn, sandbox, node_id, generation);
    else
        sandbox_tell(txn, sandbox, node_id, generation, 0, ASSIGNMENT(DISOWN, disown, PB_EMPTY));
}

/* Its disk is in the store, or it is the VM of a create that was given up. */
static bool holds_no_work(struct txn *txn, const struct sandbox *sandbox, const Berth__Report *report) {
    if (sandbox->state == STATE(FAILED) &&
        (streq(sandbox->failure_code, FAILURE_START) || streq(sandbox->failure_code, FAILURE_START_TIME)))
        return report->generation == sandbox->generation;
    AUTO_ROWS PGresult *rows =
        !id_valid(report->stored_as, SNAPSHOT_ID_PREFIX)
            ? NULL
            : db_query(txn->db, "SELECT FROM snapshots WHERE id = $1 AND manifest_sha256 IS NOT NULL",
                       DB_TEXT(report->stored_as));
    return row_exists(FIRST_ROW(rows));
}

void stray_discover(struct txn *txn, struct sandbox *sandbox, const char *node_id,
                    const Berth__Report *report) {
    if (is_deleted(sandbox) || holds_no_work(txn, sandbox, report)) {
        sandbox_evict(txn, sandbox, node_id, report->generation);
        return;
    }
    /* No two nodes are given one generation, so this is the sandbox's own VM, under another node's id. */
    bool is_current = sandbox->reserved && report->generation == sandbox->generation;
    if (is_current || report->generation > INT32_MAX || report->step > INT32_MAX ||
        resources_check(report->resources, &(struct error){0}) < 0)
        return;
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "UPDATE nodes SET used_mib = used_mib + $2, used_sandboxes = used_sandboxes + 1 WHERE id = $1 RETURNING id",
        DB_TEXT(node_id), DB_INT(report->resources->memory_mib));
    if (!row_exists(FIRST_ROW(rows)))
        return;
    log_warning("node %s has a VM of %s that the database does not expect; its disk is kept", node_id,
                sandbox->id.text);
    insert(txn, sandbox, node_id, report->generation, report->step, report->resources);
    /* A database that was restored must not issue that generation again. */
    if (!sandbox->reserved && !sandbox->lost_state)
        sandbox->generation = MAX(sandbox->generation, report->generation);
}

static bool find(struct txn *txn, const struct sandbox *sandbox, const char *node_id, struct stray *out) {
    AUTO_ROWS PGresult *rows =
        db_query(txn->db,
                 "SELECT generation, step, vcpu, memory_mib, disk_mib, phase, snapshot_id FROM strays"
                 " WHERE sandbox_id = $1 AND node_id = $2",
                 DB_TEXT(sandbox->id.text), DB_TEXT(node_id));
    struct row row = FIRST_ROW(rows);
    *out = (struct stray){id_from(node_id), id_from(row_text(row, "snapshot_id")), row_int(row, "generation"),
                          row_int(row, "step"), resources_from_row(row)};
    while (out->phase < PHASE_EVICT && !streq(PHASES[out->phase], row_text(row, "phase")))
        out->phase++;
    return row_exists(row);
}

static void store(struct txn *txn, const struct sandbox *sandbox, const struct stray *stray, int due_s) {
    db_exec(
        txn->db,
        "UPDATE strays SET step = $3, phase = $4, snapshot_id = nullif($5, ''), due_at = now() + make_interval(secs => $6)"
        " WHERE sandbox_id = $1 AND node_id = $2",
        DB_TEXT(sandbox->id.text), DB_TEXT(stray->node_id.text), DB_INT(stray->step),
        DB_TEXT(PHASES[stray->phase]), DB_TEXT(stray->snapshot_id.text), DB_INT(due_s));
}

static void forget(struct txn *txn, const struct sandbox *sandbox, const char *node_id) {
    db_exec(txn->db, "DELETE FROM strays WHERE sandbox_id = $1 AND node_id = $2", DB_TEXT(sandbox->id.text),
            DB_TEXT(node_id));
}

/* ---- Ending one ---- */

static void send_step(struct txn *txn, const struct sandbox *sandbox, struct stray *stray) {
    bool stores = stray->phase == PHASE_SAVE || stray->phase == PHASE_UPLOAD;
    AUTO_PB Berth__Upload *upload = stores ? upload_plan(txn, sandbox, stray->snapshot_id.text) : NULL;
    Berth__Save save = BERTH__SAVE__INIT;
    save.image_id = stray->phase == PHASE_SAVE ? stray->snapshot_id.text : "";
    save.kind = KIND(DISK);
    save.origin = ORIGIN(STOP);
    /* The sandbox lives on elsewhere, so this guest must not run again. */
    save.grace_ms = NEVER;
    save.uploads = &upload;
    save.n_uploads = 1;
    sandbox_tell(txn, sandbox, stray->node_id.text, stray->generation, stray->step,
                 stray->phase == PHASE_PAUSE ? ASSIGNMENT(PAUSE, pause, PB_EMPTY)
                 : stores                    ? ASSIGNMENT(SAVE, save, &save)
                                             : ASSIGNMENT(EVICT, evict, PB_EMPTY));
    store(txn, sandbox, stray, REPEAT_S);
}

static void enter(struct txn *txn, const struct sandbox *sandbox, struct stray *stray, enum phase phase) {
    stray->phase = sandbox->state == STATE(DELETED) ? PHASE_EVICT : phase;
    stray->step++;
    if (stray->phase == PHASE_SAVE)
        stray->snapshot_id = snapshot_begin_salvage(txn, sandbox, stray->node_id.text, &stray->size);
    if (stray->phase == PHASE_UPLOAD) {
        stray->snapshot_id = upload_next(txn, sandbox, stray->node_id.text, UPLOAD_ALL);
        stray->phase = *stray->snapshot_id.text ? PHASE_UPLOAD : PHASE_EVICT;
    }
    send_step(txn, sandbox, stray);
}

static void retry_later(struct txn *txn, const struct sandbox *sandbox, struct stray *stray,
                        const Berth__Outcome *outcome) {
    log_warning("cannot store what %s left on node %s: %s", sandbox->id.text, stray->node_id.text,
                outcome->error ? outcome->error->message : "it has no receipt");
    stray->step++;
    store(txn, sandbox, stray, RETRY_S);
}

/* With neither a receipt nor an error, the node no longer has the snapshot. */
static void take_uploaded(struct txn *txn, struct sandbox *sandbox, struct stray *stray,
                          const Berth__Outcome *outcome) {
    if (!outcome->error && !outcome->n_receipts) {
        db_exec(txn->db, MARK_DELETED " WHERE id = $1", DB_TEXT(stray->snapshot_id.text));
    } else if (!snapshot_confirm_salvage(txn, sandbox, stray->snapshot_id.text, outcome)) {
        retry_later(txn, sandbox, stray, outcome);
        return;
    }
    enter(txn, sandbox, stray, PHASE_UPLOAD);
}

static void take_saved(struct txn *txn, struct sandbox *sandbox, struct stray *stray,
                       const Berth__Outcome *outcome) {
    if (!snapshot_confirm_salvage(txn, sandbox, stray->snapshot_id.text, outcome)) {
        retry_later(txn, sandbox, stray, outcome);
        return;
    }
    AUTO_FREE char *detail = xasprintf("{\"node_id\":\"%s\",\"disk_snapshot_id\":\"%s\"}",
                                       stray->node_id.text, stray->snapshot_id.text);
    sandbox_announce(txn, sandbox, "disk_kept", NULL, detail);
    enter(txn, sandbox, stray, PHASE_UPLOAD);
}

bool stray_take_report(struct txn *txn, struct sandbox *sandbox, const char *node_id,
                       const Berth__Report *report) {
    struct stray stray;
    if (!find(txn, sandbox, node_id, &stray))
        return false;
    if (stray.phase == PHASE_LEFT || report->disowned || report->generation != stray.generation ||
        report->step != stray.step)
        return true;
    if (report->state == STATE(DELETED)) {
        forget(txn, sandbox, node_id);
        snapshots_drop_away(txn, sandbox->id.text, node_id);
        node_release(txn, node_id, stray.size.memory_mib);
    } else if (stray.phase == PHASE_PAUSE) {
        enter(txn, sandbox, &stray, PHASE_SAVE);
    } else if (stray.phase == PHASE_SAVE) {
        take_saved(txn, sandbox, &stray, report->outcome);
    } else if (stray.phase == PHASE_UPLOAD) {
        take_uploaded(txn, sandbox, &stray, report->outcome);
    }
    return true;
}

/* ---- Adopting one ---- */

static int start_adopt(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    forget(txn, sandbox, sandbox->node_id.text);
    sandbox->reserved = true;
    sandbox_enter(txn, sandbox, lifecycle_next(sandbox->state, TRIGGER_LOAD));
    sandbox_assign(txn, sandbox, &(Berth__Assignment)BERTH__ASSIGNMENT__INIT);
    return OP_GOES_ON;
}

/* If the VM is in another state, or has crashed, that is then news like any other. */
static int finish_adopt(struct txn *txn, struct sandbox *sandbox, struct op *op, const Berth__Report *report,
                        struct error *err) {
    Berth__State wanted = TAKE_AS(sandbox->lost_state, STATE(UNKNOWN));
    db_exec(txn->db,
            "UPDATE snapshots SET state = 'ready' WHERE sandbox_id = $1 AND node_id = $2 AND state = 'away'",
            DB_TEXT(sandbox->id.text), DB_TEXT(sandbox->node_id.text));
    sandbox->failure_code[0] = '\0';
    sandbox_enter(txn, sandbox, wanted == STATE(PAUSED) ? wanted : STATE(RUNNING));
    if (!lifecycle_holds_vm(wanted))
        operation_enqueue(txn, sandbox, wanted == STATE(STOPPED) ? &OP_STOP : &OP_SUSPEND, "node");
    op->event_type = "adopted";
    return OP_SUCCEEDED;
}

const struct op_kind OP_ADOPT = {"adopt_sandbox", start_adopt, finish_adopt};

static void adopt(struct txn *txn, struct sandbox *sandbox, const struct stray *stray) {
    if (queue_leave(txn, sandbox))
        operation_end(txn, sandbox, "canceled",
                      &(struct error){-EEXIST, "the sandbox's node has come back with it"}, NULL);
    if (*sandbox->operation_id.text)
        store(txn, sandbox, stray, 1);
    else
        (void)operation_submit(txn, sandbox, (struct op){id_new("op_"), &OP_ADOPT, "node"}, NULL,
                               &(struct error){0});
}

bool strays_attend_to_one(struct txn *txn) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "SELECT s.*, stray_node FROM (SELECT sandbox_id, node_id AS stray_node FROM strays"
        "  WHERE due_at <= now() AND node_id = ANY (ARRAY(SELECT id FROM nodes WHERE lost_at IS NULL))) o, " LOCK_ITS_SANDBOX(
            "true"));
    AUTO_SANDBOX sandbox = {0};
    struct stray stray;
    if (!sandbox_take_for_repair(txn, FIRST_ROW(rows), &sandbox) ||
        !find(txn, &sandbox, row_text(FIRST_ROW(rows), "stray_node"), &stray))
        return false;
    if (sandbox.lost_state && sandbox.generation == stray.generation &&
        streq(sandbox.node_id.text, stray.node_id.text))
        adopt(txn, &sandbox, &stray);
    else if (stray.phase == PHASE_LEFT || (stray.phase != PHASE_EVICT && sandbox.state == STATE(DELETED)))
        enter(txn, &sandbox, &stray, PHASE_PAUSE);
    else
        send_step(txn, &sandbox, &stray);
    sandbox_store(txn, &sandbox);
    return true;
}
