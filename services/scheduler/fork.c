#include "fork.h"

#include "base/text.h"
#include "create.h"
#include "model/policy.h"
#include "model/wire_error.h"
#include "operations.h"

/* So that the operation that lists them fits the bus. */
#define QUOTED "%.200s"

static json_t *error_entry(int64_t index, const char *sandbox_id, const char *code, const char *message) {
    AUTO_FREE char *cut = xasprintf(QUOTED, message);
    return json_pack("{sI so ss so}", "index", (json_int_t)index, "sandbox_id", json_text_or_null(sandbox_id),
                     "code", code, "message", json_text(cut));
}

/* Its progress holds each child's operation id, or why that child was refused. */
static int create_children(struct txn *txn, const struct sandbox *parent, struct op *op,
                           struct snapshot *snapshot, struct error *err) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "SELECT template, metadata, credentials <> '{}' AS has_credentials FROM sandboxes WHERE id = $1",
        DB_TEXT(parent->id.text));
    FORMAT(snapshot->template, "%s", row_text(FIRST_ROW(rows), "template"));
    FORMAT(snapshot->digest, "%s", parent->digest);
    snapshot->sandbox_id = parent->id;
    snapshot->family_id = parent->family_id;
    bytes_done(&snapshot->sealed_env);
    snapshot->sealed_env = (struct bytes){
        xmemdup(parent->sealed_env.data ?: (uint8_t *)"", parent->sealed_env.size), parent->sealed_env.size};

    const Berth__ForkSandbox *fork = op->command->fork;
    for (size_t i = 0; i < fork->n_children; i++)
        name_lock(txn->db, parent->project_id.text, fork->children[i]->name);
    /* These may go to several nodes, whose rows two forks could take in opposite orders. */
    if (!parent->reserved && fork->n_children > 1)
        db_exec(txn->db, "SELECT pg_advisory_xact_lock(3)");
    Berth__Policy policy = parent->policy;
    policy.ttl_ms = fork->ttl_ms ?: NEVER;
    policy.ttl_scope = fork->ttl_scope ?: policy.ttl_scope;
    AUTO_JSON json_t *children = json_array();
    bool any = false;
    for (size_t i = 0; i < fork->n_children; i++) {
        Berth__CreateSandbox asked = BERTH__CREATE_SANDBOX__INIT;
        asked.name = fork->children[i]->name;
        asked.sealed_env = fork->children[i]->sealed_env;
        asked.resources = (Berth__Resources *)&parent->resources;
        asked.require_kvm = parent->require_kvm;
        asked.queue_timeout_ms = fork->queue_timeout_ms;
        asked.bare = parent->bare;
        asked.policy = &policy;
        asked.network_policy = parent->network_policy;
        struct id id = id_new("op_");
        AUTO_FREE char *metadata = NULL;
        AUTO_PB Berth__Operation *operation = NULL;
        int r = metadata_merge(row_text(FIRST_ROW(rows), "metadata"), fork->children[i]->metadata,
                               fork->children[i]->n_metadata, &metadata, err);
        struct birth birth = {parent->organization_id.text,
                              parent->project_id.text,
                              id.text,
                              op->id.text,
                              op->command,
                              &asked,
                              metadata,
                              snapshot,
                              parent->state == STATE(STOPPED),
                              parent->id.text,
                              parent->digest};
        r = r ?: sandbox_create(txn, &birth, &operation, err);
        if (operation && row_bool(FIRST_ROW(rows), "has_credentials"))
            db_exec(txn->db, "SELECT credentials_inherit($1, $2, $3, $4)", DB_TEXT(parent->id.text),
                    DB_TEXT(operation->sandbox_id), DB_BOOL(fork->inherit_credentials), DB_TEXT(op->id.text));
        any |= r == 0;
        (void)json_array_append_new(
            children, r == 0 ? json_string(id.text)
                             : error_entry((int64_t)i, "", CODE_NAME(wire_code(r)), err->message));
    }
    if (!any)
        return err->code;
    op->result = json_pack("{sO}", "children", children);
    return OP_GOES_ON;
}

static int start(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    if (sandbox->state == STATE(SUSPENDED) || sandbox->state == STATE(STOPPED)) {
        AUTO_SNAPSHOT snapshot = {0};
        return snapshot_find_anchor(txn, sandbox, &snapshot, err)
                   ?: create_children(txn, sandbox, op, &snapshot, err);
    }
    if (!lifecycle_holds_vm(sandbox->state))
        return error_set(err, ERR_FAILED_PRECONDITION, "cannot fork a sandbox that is %s",
                         STATE_NAME(sandbox->state));
    Berth__Save save = BERTH__SAVE__INIT;
    sandbox->working_id = id_new(SNAPSHOT_ID_PREFIX);
    save.image_id = sandbox->working_id.text;
    save.origin = ORIGIN(FORK);
    sandbox_assign(txn, sandbox, ASSIGNMENT(SAVE, save, &save));
    return OP_GOES_ON;
}

static int finish(struct txn *txn, struct sandbox *sandbox, struct op *op, const Berth__Report *report,
                  struct error *err) {
    AUTO_SNAPSHOT snapshot = {
        .image_id = sandbox->working_id, .node_id = sandbox->node_id, .resources = sandbox->resources};
    return create_children(txn, sandbox, op, &snapshot, err);
}

const struct op_kind OP_FORK = {"fork_sandbox", start, finish, .needs_key = true};

/* False while a child is still being created. */
static bool gather(struct txn *txn, const char *fork_id, json_t *ids, json_t *errors) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "SELECT c.number - 1 AS index, c.entry, o.state, o.sandbox_id, o.error_code, o.error_message, o.completed_at"
        " FROM operations f, jsonb_array_elements(f.progress -> 'children') WITH ORDINALITY AS c (entry, number)"
        " LEFT JOIN operations o ON o.id = c.entry #>> '{}' WHERE f.id = $1 ORDER BY c.number",
        DB_TEXT(fork_id));
    ROW_FOREACH (row, rows) {
        if (row_is_null(row, "state"))
            (void)json_array_append_new(errors, json_loads(row_text(row, "entry"), 0, NULL));
        else if (row_is_null(row, "completed_at"))
            return false;
        else if (row_is_null(row, "error_code"))
            (void)json_array_append_new(ids, json_string(row_text(row, "sandbox_id")));
        else
            (void)json_array_append_new(
                errors, error_entry(row_int(row, "index"), row_text(row, "sandbox_id"),
                                    row_text(row, "error_code"), row_text(row, "error_message")));
    }
    return PQntuples(rows) > 0;
}

void fork_settle(struct txn *txn, void *fork_id) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "SELECT " SANDBOX_COLUMNS
        " FROM sandboxes WHERE id = (SELECT sandbox_id FROM operations WHERE id = $1)"
        " AND operation_id = $1 AND NOT EXISTS (SELECT FROM operations WHERE parent_id = $1 AND completed_at IS NULL)"
        " FOR UPDATE",
        DB_TEXT(fork_id));
    AUTO_SANDBOX parent = {0};
    AUTO_JSON json_t *ids = json_array();
    AUTO_JSON json_t *errors = json_array();
    if (!sandbox_from_row(FIRST_ROW(rows), &parent) || !gather(txn, fork_id, ids, errors))
        return;
    struct error err;
    error_set(&err, ERR_OPERATION_FAILED, "no child started: %s",
              json_member_text(json_array_get(errors, 0), "message"));
    if (json_array_size(ids))
        operation_end(txn, &parent, "succeeded", NULL,
                      json_pack("{sO sO}", "sandbox_ids", ids, "errors", errors));
    else
        operation_end(txn, &parent, "failed", &err, NULL);
    operations_advance(txn, &parent);
    /* A crash of the parent has been passed over meanwhile. The next step also lets go of the snapshot. */
    if (parent.reserved && !*parent.operation_id.text) {
        parent.step++;
        sandbox_ask(txn, &parent);
    }
    sandbox_store(txn, &parent);
}
