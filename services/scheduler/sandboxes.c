#include "sandboxes.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "db/operation.h"
#include "keys.h"
#include "model/spec.h"
#include "model/wire_error.h"
#include "node.pb-c.h"
#include "subjects.h"

void sandbox_done(struct sandbox *sandbox) {
    bytes_done(&sandbox->sealed_env);
}

bool sandbox_from_row(struct row row, struct sandbox *out) {
    if (!row_exists(row))
        return false;
    *out = (struct sandbox){.id = id_from(row_text(row, "id")),
                            .organization_id = id_from(row_text(row, "organization_id")),
                            .project_id = id_from(row_text(row, "project_id")),
                            .node_id = id_from(row_text(row, "node_id")),
                            .operation_id = id_from(row_text(row, "operation_id")),
                            .state = state_from_name(row_text(row, "state")),
                            .generation = row_int(row, "generation"),
                            .version = row_int(row, "version"),
                            .reserved = row_bool(row, "reserved"),
                            .resources = BERTH__RESOURCES__INIT,
                            .sealed_env = row_bytes(row, "sealed_env")};
    FORMAT(out->digest, "%s", row_text(row, "template_digest"));
    FORMAT(out->failure_code, "%s", row_text(row, "failure_code"));
    out->resources.vcpu = row_int(row, "vcpu");
    out->resources.memory_mib = row_int(row, "memory_mib");
    out->resources.disk_mib = row_int(row, "disk_mib");
    return true;
}

bool sandbox_lock(struct txn *txn, const char *id, struct sandbox *out) {
    AUTO_ROWS PGresult *rows =
        db_query(txn->db, "SELECT " SANDBOX_COLUMNS " FROM sandboxes WHERE id = $1 FOR UPDATE", DB_TEXT(id));
    return sandbox_from_row(FIRST_ROW(rows), out);
}

Berth__Operation *operation_begin(struct txn *txn, const Berth__Command *command, const char *kind,
                                  const char *sandbox_id) {
    AUTO_ROWS PGresult *rows =
        db_query(txn->db,
                 "INSERT INTO operations (id, project_id, sandbox_id, kind, state, request_id, started_at)"
                 " VALUES ($1, $2, $3, $4, 'running', $5, now()) RETURNING " OPERATION_COLUMNS,
                 DB_TEXT(command->id), DB_TEXT(command->project_id), DB_TEXT(sandbox_id), DB_TEXT(kind),
                 DB_TEXT(command->request_id));
    return operation_from_row(FIRST_ROW(rows));
}

void sandbox_announce(struct txn *txn, const struct sandbox *sandbox, Berth__Operation *operation) {
    Berth__Event event = BERTH__EVENT__INIT;
    event.sandbox_id = (char *)sandbox->id.text;
    event.project_id = (char *)sandbox->project_id.text;
    event.version = sandbox->version;
    event.time = clock_now();
    event.state = sandbox->state;
    event.operation = operation;
    event.failure_code = (char *)sandbox->failure_code;
    outbox_add(txn, SUBJECT(SUBJECT_EVENT, sandbox->organization_id.text, sandbox->id.text), &event.base);
}

/* A message may quote a guest, and the database takes only UTF-8. */
static char *storable(const struct error *err) {
    return err ? text_printable(err->message) : NULL;
}

static PGresult *end_operations(struct txn *txn, const struct sandbox *sandbox,
                                const struct outcome *outcome) {
    AUTO_FREE char *message = storable(outcome->error);
    struct pb_name code =
        pb_enum_name(&berth__code__descriptor, message ? wire_code(outcome->error->code) : 0);
    return db_query(txn->db,
                    "UPDATE operations SET state = $2, error_code = $3, error_message = $4, result = $5,"
                    "  completed_at = now(), updated_at = now()"
                    " WHERE sandbox_id = $1 AND completed_at IS NULL RETURNING " OPERATION_COLUMNS,
                    DB_TEXT(sandbox->id.text), DB_TEXT(outcome->state), DB_TEXT(message ? code.text : NULL),
                    DB_TEXT(message), DB_TEXT(outcome->result_json));
}

void sandbox_set_state(struct txn *txn, struct sandbox *sandbox, Berth__State state,
                       const struct outcome *outcome) {
    AUTO_ROWS PGresult *ended = outcome ? end_operations(txn, sandbox, outcome) : NULL;
    sandbox->state = state;
    ROW_FOREACH (row, ended) {
        AUTO_PB Berth__Operation *operation = operation_from_row(row);
        if (streq(operation->id, sandbox->operation_id.text))
            sandbox->operation_id = id_from("");
        sandbox->version++;
        sandbox_announce(txn, sandbox, operation);
    }
    if (!row_exists(FIRST_ROW(ended))) {
        sandbox->version++;
        sandbox_announce(txn, sandbox, NULL);
    }

    bool release = sandbox->reserved && !lifecycle_holds_vm(state) && state != BERTH__STATE__STATE_DELETING;
    sandbox->reserved &= !release;
    db_exec(txn->db,
            "UPDATE sandboxes SET state = $2, version = $3, reserved = $4, operation_id = nullif($5, ''),"
            "  failure_code = nullif($6, ''), sealed_env = CASE WHEN $2 <> 'deleted' THEN sealed_env END,"
            "  updated_at = now() WHERE id = $1",
            DB_TEXT(sandbox->id.text), DB_TEXT(STATE_NAME(state)), DB_INT(sandbox->version),
            DB_BOOL(sandbox->reserved), DB_TEXT(sandbox->operation_id.text), DB_TEXT(sandbox->failure_code));
    if (release)
        db_exec(
            txn->db,
            "UPDATE nodes SET used_mib = used_mib - $2, used_sandboxes = used_sandboxes - 1 WHERE id = $1",
            DB_TEXT(sandbox->node_id.text), DB_INT(sandbox->resources.memory_mib));
    log_debug("%s becomes %s", sandbox->id.text, STATE_NAME(state));
}

void sandbox_fail(struct txn *txn, struct sandbox *sandbox, const char *code, const struct outcome *outcome) {
    AUTO_FREE char *message = storable(outcome->error);
    FORMAT(sandbox->failure_code, "%s", text_is(code, LOWER "_", 1, 40) ? code : "unknown");
    db_exec(txn->db, "UPDATE sandboxes SET failure_message = $2 WHERE id = $1", DB_TEXT(sandbox->id.text),
            DB_TEXT(message));
    sandbox_set_state(txn, sandbox, lifecycle_next(sandbox->state, TRIGGER_LOST), outcome);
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

static Berth__Assignment assignment_of(const char *sandbox_id, uint64_t generation, Berth__State state) {
    Berth__Assignment assignment = BERTH__ASSIGNMENT__INIT;
    assignment.sandbox_id = (char *)sandbox_id;
    assignment.generation = generation;
    assignment.state = state;
    return assignment;
}

void sandbox_assign(struct txn *txn, const struct sandbox *sandbox) {
    bool creating = sandbox->state == BERTH__STATE__STATE_CREATING;
    AUTO_BYTES struct bytes env = creating ? env_for_node(txn, sandbox) : (struct bytes){0};
    struct hostname hostname = hostname_of(sandbox->id.text);
    Berth__SandboxSpec spec = BERTH__SANDBOX_SPEC__INIT;
    spec.template_digest = (char *)sandbox->digest;
    spec.resources = (Berth__Resources *)&sandbox->resources;
    spec.hostname = hostname.text;
    spec.sealed_env = pb_bytes(env.data, env.size);
    Berth__Assignment assignment = assignment_of(sandbox->id.text, sandbox->generation, sandbox->state);
    assignment.spec = creating ? &spec : NULL;
    outbox_add(txn, SUBJECT(SUBJECT_ASSIGN, sandbox->node_id.text), &assignment.base);
}

void sandbox_evict(struct txn *txn, const char *node_id, const char *sandbox_id, uint64_t generation) {
    Berth__Assignment assignment = assignment_of(sandbox_id, generation, BERTH__STATE__STATE_DELETING);
    outbox_add(txn, SUBJECT(SUBJECT_ASSIGN, node_id), &assignment.base);
}
