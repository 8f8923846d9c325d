#include "update.h"

#include "create.h"
#include "db/lease.h"
#include "model/policy.h"
#include "model/wire_error.h"
#include "operations.h"

/* Every step carries the policy, so this one has no work of its own. */
static int start_apply(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    if (!sandbox->reserved)
        return OP_SUCCEEDED;
    sandbox_assign(txn, sandbox, &(Berth__Assignment)BERTH__ASSIGNMENT__INIT);
    return OP_GOES_ON;
}

const struct op_kind OP_APPLY_POLICY = {"apply_policy", start_apply};

/* The record changes even if the node then fails, and every later step carries it. */
static int start_set_network_policy(struct txn *txn, struct sandbox *sandbox, struct op *op,
                                    struct error *err) {
    const Berth__NetworkPolicy *policy = op->command->set_network_policy->policy;
    pb_free(TAKE_AS(sandbox->network_policy, policy ? pb_copy(&policy->base) : NULL));
    AUTO_BYTES struct bytes packed = policy ? pb_pack(&policy->base) : (struct bytes){0};
    db_exec(txn->db, "UPDATE sandboxes SET network_policy = $2 WHERE id = $1", DB_TEXT(sandbox->id.text),
            DB_BYTES(packed.data, packed.size));
    if (!sandbox->reserved)
        return OP_SUCCEEDED;
    sandbox_assign(txn, sandbox, ASSIGNMENT(ENFORCE, enforce, PB_EMPTY));
    return OP_GOES_ON;
}

const struct op_kind OP_SET_NETWORK_POLICY = {"set_network_policy", start_set_network_policy};

static int check_resize(const struct sandbox *sandbox, const Berth__Resources *size, struct error *err) {
    if (resources_equal(size, &sandbox->resources))
        return 0;
    if (sandbox->state != STATE(STOPPED))
        return error_set(err, ERR_FAILED_PRECONDITION,
                         "resources can change only while the sandbox is stopped; it is %s",
                         STATE_NAME(sandbox->state));
    if (size->disk_mib < sandbox->resources.disk_mib)
        return error_set(err, ERR_INVALID_REQUEST, "resources.disk_mib can only grow, and is %u",
                         sandbox->resources.disk_mib);
    return 0;
}

static bool node_must_know(const Berth__Policy *a, const Berth__Policy *b) {
    return a->idle_timeout_ms != b->idle_timeout_ms || a->idle_action != b->idle_action ||
           a->disk_interval_ms != b->disk_interval_ms || a->full_interval_ms != b->full_interval_ms ||
           a->durable_interval_ms != b->durable_interval_ms;
}

int sandbox_update(struct txn *txn, struct sandbox *sandbox, const Berth__Command *command,
                   Berth__Operation **operation, struct error *err) {
    const Berth__UpdateSandbox *update = command->update;
    Berth__Resources size = resources_over(&sandbox->resources, update->resources);
    AUTO_FREE char *metadata = NULL;
    if (sandbox->state == STATE(DELETING) || sandbox->state == STATE(DELETED))
        return error_set(err, ERR_NOT_FOUND, "the sandbox %s was deleted", sandbox->id.text);
    if (check_resize(sandbox, &size, err) < 0 ||
        metadata_merge(NULL, update->metadata, update->n_metadata, &metadata, err) < 0)
        return err->code;
    if (update->replace_metadata)
        db_exec(txn->db, "UPDATE sandboxes SET metadata = $2 WHERE id = $1", DB_TEXT(sandbox->id.text),
                DB_TEXT(metadata));
    if (*update->e2b_json)
        db_exec(txn->db, "UPDATE sandboxes SET e2b = $2 WHERE id = $1", DB_TEXT(sandbox->id.text),
                DB_TEXT(update->e2b_json));
    if (update->replace_credentials)
        credentials_assign(txn->db, sandbox->id.text, update->credentials, update->n_credentials);
    Berth__Policy old = sandbox->policy;
    sandbox->policy = policy_over(&old, update->policy);
    /* The VM that it had on a lost node no longer fits it. */
    if (!resources_equal(&size, &sandbox->resources) && TAKE_AS(sandbox->lost_state, STATE(UNKNOWN))) {
        sandbox->generation++;
        sandbox->epoch++;
    }
    sandbox->resources = size;
    bool rescopes = old.ttl_scope != sandbox->policy.ttl_scope &&
                    (!sandbox->reserved || sandbox->state == STATE(CREATING));
    if (rescopes)
        sandbox_set_ttl(sandbox, NEVER);
    if (rescopes || (update->policy && update->policy->ttl_ms))
        sandbox_set_ttl(sandbox, sandbox->policy.ttl_ms);
    if (sandbox->lease_ms)
        db_exec(txn->db, RENEW_LEASE, DB_TEXT(sandbox->id.text));
    *operation = operation_record_done(txn, command, "update_sandbox", sandbox->id.text, NULL, "{}");
    sandbox_announce(txn, sandbox, NULL, *operation, NULL);
    if (sandbox->reserved && node_must_know(&old, &sandbox->policy))
        operation_enqueue(txn, sandbox, &OP_APPLY_POLICY, "update");
    return 0;
}
