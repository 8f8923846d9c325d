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
static int create_children(struct txn *txn, struct sandbox *parent, struct op *op, struct snapshot *snapshot,
                           struct error *err) {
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
        asked.resources = &parent->resources;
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
        op->aside |= operation && streq(operation->state, "queued");
        (void)json_array_append_new(
            children, r == 0 ? json_string(id.text)
                             : error_entry((int64_t)i, "", CODE_NAME(wire_code(r)), err->message));
    }
    if (!any)
        return err->code;
    parent->forks += op->aside;
    op->result = json_pack("{sO}", "children", children);
    return OP_GOES_ON;
}

static int start(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    if (sandbox->state == STATE(SUSPENDED) || sandbox->state == STATE(STOPPED)) {
        AUTO_SNAPSHOT snapshot = {0};
        if (snapshot_find_anchor(txn, sandbox, &snapshot, err) < 0 ||
            create_children(txn, sandbox, op, &snapshot, err) < 0)
            return err->code;
        db_exec(txn->db, "INSERT INTO forks (operation_id) VALUES ($1)", DB_TEXT(op->id.text));
        return OP_GOES_ON;
    }
    if (!lifecycle_holds_vm(sandbox->state))
        return error_set(err, ERR_FAILED_PRECONDITION, "cannot fork a sandbox that is %s",
                         STATE_NAME(sandbox->state));
    Berth__Save save = BERTH__SAVE__INIT;
    sandbox->working_id = id_new(SNAPSHOT_ID_PREFIX);
    save.image_id = sandbox->working_id.text;
    save.origin = ORIGIN(FORK);
    db_exec(txn->db, "INSERT INTO forks (operation_id, node_id, image_id) VALUES ($1, $2, $3)",
            DB_TEXT(op->id.text), DB_TEXT(sandbox->node_id.text), DB_TEXT(save.image_id));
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

/* False while a child is still being created, and once the fork has ended. */
static bool gather(struct txn *txn, const char *fork_id, json_t *ids, json_t *errors) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "SELECT c.number - 1 AS index, c.entry, o.state, o.sandbox_id, o.error_code, o.error_message, o.completed_at"
        " FROM operations f, jsonb_array_elements(f.progress -> 'children') WITH ORDINALITY AS c (entry, number)"
        " LEFT JOIN operations o ON o.id = c.entry #>> '{}' WHERE f.id = $1 AND f.completed_at IS NULL ORDER BY c.number",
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

static void end(struct txn *txn, struct sandbox *parent, const char *fork_id, json_t *ids, json_t *errors) {
    struct error cause;
    error_set(&cause, ERR_OPERATION_FAILED, "no child started: %s",
              json_member_text(json_array_get(errors, 0), "message"));
    const struct error *err = json_array_size(ids) ? NULL : &cause;
    json_t *result = err ? NULL : json_pack("{sO sO}", "sandbox_ids", ids, "errors", errors);
    if (!streq(parent->operation_id.text, fork_id)) {
        parent->forks--;
        operation_end_aside(txn, parent,
                            &(struct op){id_from(fork_id), &OP_FORK, "request", .result = result}, err);
        return;
    }
    operation_end(txn, parent, err ? "failed" : "succeeded", err, result);
    operations_advance(txn, parent);
    /* A crash of the parent has been passed over meanwhile. */
    if (parent->reserved && !*parent->operation_id.text) {
        parent->step++;
        sandbox_ask(txn, parent);
    }
}

#define NO_OPEN_CHILD "NOT EXISTS (SELECT FROM operations WHERE parent_id = $1 AND completed_at IS NULL)"

/* The children of a fork that was canceled go on, so this may come later than its end. */
static void release_image(struct txn *txn, const char *fork_id) {
    AUTO_ROWS PGresult *rows =
        db_query(txn->db,
                 "DELETE FROM forks WHERE operation_id = $1 AND " NO_OPEN_CHILD
                 " AND NOT EXISTS (SELECT FROM operations WHERE id = $1 AND completed_at IS NULL)"
                 " RETURNING node_id, image_id",
                 DB_TEXT(fork_id));
    struct row row = FIRST_ROW(rows);
    if (!row_is_null(row, "image_id"))
        snapshot_discard_from_node(txn, row_text(row, "node_id"), row_text(row, "image_id"));
}

void fork_settle(struct txn *txn, void *fork_id) {
    AUTO_ROWS PGresult *rows =
        db_query(txn->db,
                 "SELECT " SANDBOX_COLUMNS
                 " FROM sandboxes WHERE id = (SELECT sandbox_id FROM operations WHERE id = $1)"
                 " AND " NO_OPEN_CHILD " FOR UPDATE",
                 DB_TEXT(fork_id));
    AUTO_SANDBOX parent = {0};
    AUTO_JSON json_t *ids = json_array();
    AUTO_JSON json_t *errors = json_array();
    if (sandbox_from_row(FIRST_ROW(rows), &parent) && gather(txn, fork_id, ids, errors)) {
        end(txn, &parent, fork_id, ids, errors);
        sandbox_store(txn, &parent);
    }
    release_image(txn, fork_id);
}

bool forks_chase_one(struct txn *txn) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db, "UPDATE forks SET due_at = now() + interval '10 s' WHERE operation_id = ("
                 "  SELECT operation_id FROM forks WHERE due_at <= now() LIMIT 1 FOR UPDATE SKIP LOCKED)"
                 " RETURNING operation_id");
    if (!row_exists(FIRST_ROW(rows)))
        return false;
    txn_follow_up(txn, fork_settle, row_text(FIRST_ROW(rows), "operation_id"));
    return true;
}
