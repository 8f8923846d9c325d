#include "loads.h"

#include "base/text.h"
#include "keys.h"
#include "model/template.h"
#include "model/wire_error.h"
#include "nodes.h"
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
    struct bytes sealed = {0};
    if (!sandbox->sealed_env.size)
        return sealed;
    AUTO_ROWS PGresult *rows =
        db_query(txn->db, "SELECT public_key FROM nodes WHERE id = $1", DB_TEXT(sandbox->node_id.text));
    uint8_t node_key[SEAL_KEY_SIZE];
    AUTO(bytes_wipe) struct bytes plain = {0};
    struct error err = {-EIO, "the node has no public key"};
    if (!row_copy_bytes(FIRST_ROW(rows), "public_key", node_key, sizeof node_key) ||
        unseal(scheduler_key(), sandbox->id.text, sandbox->sealed_env.data, sandbox->sealed_env.size, &plain,
               &err) < 0 ||
        seal(node_key, sandbox->id.text, plain, &sealed, &err) < 0)
        db_fail(txn->db, &err);
    return sealed;
}

Berth__Load *load_describe(struct db *db, Berth__Load load, Berth__SandboxSpec spec,
                           const struct snapshot *snapshot) {
    AUTO_PB Berth__Release *release = release_read(db, spec.template_digest);
    spec.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&berth__sandbox_spec__descriptor);
    spec.template_disk = release ? release->disk : NULL;
    spec.config = release && !spec.bare ? release->config : NULL;
    Berth__Stored stored = BERTH__STORED__INIT;
    load.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&berth__load__descriptor);
    load.spec = &spec;
    if (snapshot) {
        load.image_id = stored.id = (char *)snapshot->image_id.text;
        stored.manifest_sha256 = pb_bytes(&snapshot->manifest_sha256, sizeof snapshot->manifest_sha256);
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
    AUTO_PB Berth__Load *whole = load_describe(txn->db, load, spec, snapshot);
    sandbox->working_id = snapshot && snapshot->durable ? snapshot->id : id_from("");
    sandbox->generation++;
    sandbox_assign(txn, sandbox, ASSIGNMENT(LOAD, load, whole));
}

void load_finish(struct txn *txn, struct sandbox *sandbox) {
    if (*sandbox->working_id.text)
        sandbox->anchor_id = sandbox->working_id;
    /* It is in a new VM, of whatever kind its node now makes. */
    if (sandbox->state != STATE(CREATING) && sandbox->state != STATE(RESUMING))
        db_exec(
            txn->db,
            "UPDATE sandboxes s SET (vmm, kvm) = (n.vmm, n.kvm) FROM nodes n WHERE s.id = $1 AND n.id = $2",
            DB_TEXT(sandbox->id.text), DB_TEXT(sandbox->node_id.text));
    sandbox_enter(txn, sandbox, STATE(RUNNING));
}

/* One that is still on a node stays there. */
static int place(struct txn *txn, struct sandbox *sandbox, const struct snapshot *snapshot, bool boot,
                 struct error *err) {
    struct demand demand =
        demand_for(sandbox->digest, &sandbox->resources, sandbox->require_kvm, snapshot, boot);
    struct id node_id = sandbox->node_id;
    if (sandbox->state == STATE(FAILED) && streq(sandbox->failure_code, FAILURE_CRASHED)) {
        demand.node_id = node_id.text;
        demand.only_there = true;
    }
    if (!sandbox->reserved && node_reserve(txn->db, demand, &sandbox->node_id, err) < 0)
        return err->code;
    sandbox->reserved = true;
    return 0;
}

static int start_wake(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    int r = operation_check(sandbox, TRIGGER_WAKE, "wake", err);
    if (r != 0)
        return r;
    AUTO_SNAPSHOT snapshot = {0};
    bool boot = sandbox->state == STATE(STOPPED), is_paused = sandbox->state == STATE(PAUSED);
    if (!is_paused && (snapshot_find_anchor(txn, sandbox, &snapshot, err) < 0 ||
                       place(txn, sandbox, &snapshot, boot, err) < 0))
        return err->code;
    sandbox_enter(txn, sandbox, lifecycle_next(sandbox->state, TRIGGER_WAKE));
    if (is_paused)
        sandbox_assign(txn, sandbox, ASSIGNMENT(RESUME, resume, PB_EMPTY));
    else
        load_assign(txn, sandbox, (Berth__Load){.boot = boot, .same_epoch = !boot}, &snapshot);
    return OP_GOES_ON;
}

static int finish_wake(struct txn *txn, struct sandbox *sandbox, struct op *op, const Berth__Report *report,
                       struct error *err) {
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
