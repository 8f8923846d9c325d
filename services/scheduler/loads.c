#include "loads.h"

#include "base/clock.h"
#include "base/text.h"
#include "keys.h"
#include "model/policy.h"
#include "model/template.h"
#include "model/wire_error.h"
#include "queue.h"
#include "releases.h"

struct demand demand_for(const char *digest, const Berth__Resources *resources, bool require_kvm,
                         const struct snapshot *snapshot, bool boot) {
    struct demand demand = {resources->memory_mib, require_kvm, .digest = digest};
    if (!boot)
        demand.stock = stock_key(digest, resources, snapshot ? snapshot->image_id.text : "");
    if (snapshot) {
        demand.platform = boot ? NULL : snapshot->platform;
        demand.node_id = snapshot->node_id.text;
        demand.only_there = !snapshot->durable;
    }
    return demand;
}

struct demand demand_of(const struct sandbox *sandbox, const struct snapshot *snapshot, bool boot) {
    struct demand demand =
        demand_for(sandbox->digest, &sandbox->resources, sandbox->require_kvm, snapshot, boot);
    demand.sandbox_id = sandbox->id.text;
    return demand;
}

int check_snapshot_size(const struct snapshot *snapshot, const Berth__Resources *resources, bool boot,
                        struct error *err) {
    const Berth__Resources *had = &snapshot->resources;
    if (!boot && !resources_equal(had, resources))
        return error_set(
            err, ERR_FAILED_PRECONDITION,
            "a full snapshot loads only with the resources that it was taken with: %u vCPU, %u MiB and a %u MiB disk",
            had->vcpu, had->memory_mib, had->disk_mib);
    if (resources->disk_mib < had->disk_mib)
        return error_set(err, ERR_INVALID_REQUEST, "resources.disk_mib must be at least %u for this snapshot",
                         had->disk_mib);
    return 0;
}

static struct bytes env_for_node(struct txn *txn, const struct sandbox *sandbox) {
    AUTO(bytes_wipe) struct bytes plain = {0};
    struct error err;
    if (sandbox->sealed_env.size && unseal(scheduler_key(), sandbox->id.text, sandbox->sealed_env.data,
                                           sandbox->sealed_env.size, &plain, &err) < 0)
        db_fail(txn->db, &err);
    return plain.size ? env_seal_for_node(txn->db, sandbox->node_id.text, sandbox->id.text, plain)
                      : (struct bytes){0};
}

Berth__Load *load_describe(struct db *db, Berth__Load load, Berth__SandboxSpec spec,
                           const struct snapshot *snapshot) {
    AUTO_PB Berth__Release *release = release_read(db, spec.template_digest);
    spec.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&berth__sandbox_spec__descriptor);
    spec.template_disk = release ? release->disk : NULL;
    spec.config = release && !spec.bare ? release->config : NULL;
    Berth__Stored stored;
    load.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&berth__load__descriptor);
    load.spec = &spec;
    if (snapshot) {
        stored = stored_as(snapshot->image_id.text, &snapshot->manifest_sha256);
        load.image_id = stored.id;
        load.stored = snapshot->durable ? &stored : NULL;
    }
    return pb_copy(&load.base);
}

void load_assign(struct txn *txn, struct sandbox *sandbox, Berth__Load load,
                 const struct snapshot *snapshot) {
    AUTO_BYTES struct bytes env = env_for_node(txn, sandbox);
    struct hostname hostname = hostname_of(sandbox->id.text);
    Berth__SandboxSpec spec = {.template_digest = sandbox->digest,
                               .resources = &sandbox->resources,
                               .hostname = hostname.text,
                               .sealed_env = pb_bytes(env.data, env.size),
                               .organization_id = sandbox->organization_id.text,
                               .bare = sandbox->bare};
    /* From here the VM that it had on a lost node is not taken back. */
    if (TAKE_AS(sandbox->lost_state, STATE(UNKNOWN))) {
        sandbox->epoch++;
        load.same_epoch = false;
    }
    AUTO_PB Berth__Load *whole = load_describe(txn->db, load, spec, snapshot);
    sandbox->working_id = snapshot && snapshot->durable ? snapshot->id : id_from("");
    sandbox->generation++;
    sandbox_assign(txn, sandbox, ASSIGNMENT(LOAD, load, whole));
}

void load_begin(struct txn *txn, struct sandbox *sandbox, const struct snapshot *snapshot, bool boot) {
    bool wakes = sandbox->state != STATE(CREATING);
    if (wakes)
        sandbox_enter(txn, sandbox, lifecycle_next(sandbox->state, TRIGGER_WAKE));
    load_assign(txn, sandbox, (Berth__Load){.boot = boot, .same_epoch = wakes && !boot}, snapshot);
}

void load_finish(struct txn *txn, struct sandbox *sandbox) {
    if (*sandbox->working_id.text)
        sandbox->anchor_id = sandbox->working_id;
    if (sandbox->state != STATE(CREATING) && sandbox->state != STATE(RESUMING))
        sandbox_take_vmm(txn, sandbox);
    sandbox_enter(txn, sandbox, STATE(RUNNING));
}

/* One that is still on a node stays there, and so does one whose disk is nowhere else. */
static int place(struct txn *txn, struct sandbox *sandbox, const struct snapshot *snapshot, bool boot,
                 struct error *err) {
    struct wish wish = {sandbox->organization_id.text, demand_of(sandbox, snapshot, boot)};
    struct id node_id = sandbox->node_id;
    if (sandbox->store_at) {
        wish.demand.node_id = node_id.text;
        wish.demand.only_there = true;
    }
    if (!sandbox->reserved && queue_find_room(txn, &wish, &sandbox->node_id, err) < 0)
        return err->code;
    sandbox->reserved = true;
    return 0;
}

/* Should others have taken the room that a drain saw. */
#define MOVE_QUEUE_MS (5 * MINUTE_MS)

/* Boots the disk that its node has. */
static int wake_on_node(struct txn *txn, struct sandbox *sandbox, struct error *err) {
    if (place(txn, sandbox, NULL, true, err) < 0)
        return err->code;
    sandbox_enter(txn, sandbox, STATE(STARTING));
    load_assign(txn, sandbox, (Berth__Load){.recovery = RECOVERY(REBOOT)}, NULL);
    return OP_GOES_ON;
}

static int start_wake(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    bool has_failed = sandbox->state == STATE(FAILED);
    /* Calls alone would keep a crash loop going. */
    if (has_failed && !streq(op->cause, "request"))
        return error_set(err, ERR_FAILED_PRECONDITION, "the sandbox has failed; wake it to try again");
    if (has_failed && sandbox->store_at)
        return wake_on_node(txn, sandbox, err);
    if (has_failed && !*sandbox->anchor_id.text)
        return error_set(err, ERR_FAILED_PRECONDITION,
                         "the sandbox has failed, and has no disk to start from");
    int r = operation_check(sandbox, TRIGGER_WAKE, "wake", err);
    if (r != 0)
        return r;
    if (sandbox->state == STATE(PAUSED)) {
        sandbox_enter(txn, sandbox, STATE(RESUMING));
        sandbox_assign(txn, sandbox, ASSIGNMENT(RESUME, resume, PB_EMPTY));
        return OP_GOES_ON;
    }
    bool moves = streq(op->cause, "drain");
    if (moves && sandbox->lost_state)
        return error_set(err, ERR_FAILED_PRECONDITION, "its node was lost before it could move");
    AUTO_SNAPSHOT snapshot = {0};
    if (snapshot_find_anchor(txn, sandbox, &snapshot, err) < 0)
        return err->code;
    bool boot = sandbox->state != STATE(SUSPENDED);
    struct wish wish = {sandbox->organization_id.text, demand_of(sandbox, &snapshot, boot),
                        op->command ? op->command->wake->queue_timeout_ms
                        : moves     ? MOVE_QUEUE_MS
                                    : 0,
                        moves};
    if ((r = queue_find_room(txn, &wish, &sandbox->node_id, err)) < 0)
        return r;
    op->waits = r == QUEUE_MUST_WAIT;
    sandbox->reserved = !op->waits;
    if (op->waits)
        queue_join(txn, sandbox, &wish, &snapshot, boot);
    else
        load_begin(txn, sandbox, &snapshot, boot);
    return OP_GOES_ON;
}

static int finish_wake(struct txn *txn, struct sandbox *sandbox, struct op *op, const Berth__Report *report,
                       struct error *err) {
    if (sandbox->previous_state == STATE(FAILED))
        sandbox->crashes = 0;
    load_finish(txn, sandbox);
    return OP_SUCCEEDED;
}

const struct op_kind OP_WAKE = {"wake_sandbox", start_wake, finish_wake, .needs_key = true};

static bool is_source(struct txn *txn, const struct sandbox *sandbox, const char *snapshot_id) {
    AUTO_ROWS PGresult *rows = db_query(txn->db, "SELECT FROM sandboxes WHERE id = $1 AND source_id = $2",
                                        DB_TEXT(sandbox->id.text), DB_TEXT(snapshot_id));
    return row_exists(FIRST_ROW(rows));
}

static int start_rollback(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    AUTO_SNAPSHOT snapshot = {0};
    if (operation_check(sandbox, TRIGGER_LOAD, "roll back", err) < 0 ||
        snapshot_find(txn, sandbox->project_id.text, op->command->rollback->snapshot_id, &snapshot, err) < 0)
        return err->code;
    if (!streq(snapshot.sandbox_id.text, sandbox->id.text) && !is_source(txn, sandbox, snapshot.id.text))
        return error_set(err, ERR_FAILED_PRECONDITION,
                         "%s is a snapshot of %s; create a sandbox from it instead", snapshot.id.text,
                         snapshot.sandbox_id.text);
    bool boot = op->command->rollback->boot || snapshot.kind == KIND(DISK);
    if (check_snapshot_size(&snapshot, &sandbox->resources, boot, err) < 0 ||
        place(txn, sandbox, &snapshot, boot, err) < 0)
        return err->code;
    sandbox_enter(txn, sandbox, lifecycle_next(sandbox->state, boot ? TRIGGER_BOOT : TRIGGER_LOAD));
    load_assign(txn, sandbox, (Berth__Load){.boot = boot}, &snapshot);
    return OP_GOES_ON;
}

static int finish_rollback(struct txn *txn, struct sandbox *sandbox, struct op *op,
                           const Berth__Report *report, struct error *err) {
    sandbox->epoch++;
    sandbox->crashes = 0;
    op->result = json_pack("{ss}", "snapshot_id", op->command->rollback->snapshot_id);
    return finish_wake(txn, sandbox, op, report, err);
}

const struct op_kind OP_ROLLBACK = {"rollback_sandbox", start_rollback, finish_rollback, .needs_key = true};
