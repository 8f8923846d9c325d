#include "sandboxes.h"

#include "base/clock.h"
#include "model/policy.h"
#include "page.h"

/* That of the sandbox's node; or if that is gone, of any. */
#define NODE_DURABLE_INTERVAL                                                                                \
    "coalesce((SELECT durable_interval_ms FROM nodes n WHERE n.id = node_id), (SELECT max(durable_interval_ms) FROM nodes))"
#define VIEW_COLUMNS                                                                                                                               \
    "id, position, lost_state, lost_message, name, state, failure_code, failure_message, template, template_digest, vcpu, memory_mib, "            \
    "disk_mib, metadata, vmm, kvm, node_id, policy, parent_id, source_id, to_json(credentials) AS credentials, micros(expires_at) AS expires_at, " \
    "micros(created_at) AS created_at, micros(updated_at) AS updated_at, micros(lease_until) AS lease_until, " NODE_DURABLE_INTERVAL               \
    " AS node_durable_interval"

json_t *resources_json(struct row row) {
    return json_pack("{sI sI sI}", "vcpu", (json_int_t)row_int(row, "vcpu"), "memory_mib",
                     (json_int_t)row_int(row, "memory_mib"), "disk_mib",
                     (json_int_t)row_int(row, "disk_mib"));
}

#define LIMIT_TEXT(ms) (duration_format(MAX(ms, 0)).text)
#define FATE_NAME(fate) (pb_enum_name(&berth__fate__descriptor, fate).text)

static json_t *policy_json(struct row row) {
    AUTO_PB Berth__Policy *stored = row_message(row, "policy", &berth__policy__descriptor);
    Berth__Policy policy = policy_over(stored, NULL);
    return json_pack("{ss ss sb ss ss ss s{ss ss ss}}", "idle_timeout", LIMIT_TEXT(policy.idle_timeout_ms),
                     "idle_action", FATE_NAME(policy.idle_action), "auto_wake",
                     policy.auto_wake == TOGGLE(ON), "ttl_action", FATE_NAME(policy.ttl_action), "ttl_scope",
                     pb_enum_name(&berth__span__descriptor, policy.ttl_scope).text, "on_crash",
                     pb_enum_name(&berth__recovery__descriptor, policy.on_crash).text, "rolling_snapshots",
                     "disk_interval", LIMIT_TEXT(policy.disk_interval_ms), "full_interval",
                     LIMIT_TEXT(policy.full_interval_ms), "durable_interval",
                     LIMIT_TEXT(policy.durable_interval_ms ?: row_int(row, "node_durable_interval")));
}

static json_t *condition(const char *type, bool holds, const char *reason, const char *message) {
    return json_pack("{ss ss ss ss}", "condition_type", type, "status", holds ? "true" : "false", "reason",
                     reason, "message", message);
}

static json_t *sandbox_json(struct row row) {
    const char *state = row_text(row, "state");
    bool failed = streq(state, "failed"), kvm = row_bool(row, "kvm");
    json_t *conditions = json_pack(
        "[oo]",
        condition("ready", streq(state, "running"), failed ? row_text(row, "failure_code") : state,
                  failed ? row_text(row, "failure_message") : ""),
        condition("hardware_isolated", kvm, kvm ? "kvm" : "software_emulation",
                  kvm ? ""
                      : "The VM is emulated in software, which is slower and is not a hardware boundary."));
    if (!row_is_null(row, "lost_state"))
        (void)json_array_append_new(conditions,
                                    condition("node_lost", true, "node_lost", row_text(row, "lost_message")));
    json_t *sandbox =
        json_pack("{ss so ss so so ss ss so so ss ss ss so so so so so}", "id", row_text(row, "id"), "name",
                  json_text_or_null(row_text(row, "name")), "state", state, "failure_code",
                  json_text_or_null(row_text(row, "failure_code")), "conditions", conditions, "template",
                  row_text(row, "template"), "template_digest", row_text(row, "template_digest"), "resources",
                  resources_json(row), "metadata", json_loads(row_text(row, "metadata"), 0, NULL), "runtime",
                  row_text(row, "vmm"), "accelerator", kvm ? "kvm" : "emulation", "node_id",
                  row_text(row, "node_id"), "parent_id", json_text_or_null(row_text(row, "parent_id")),
                  "snapshot_id", json_text_or_null(row_text(row, "source_id")), "expires_at",
                  json_time(row_int(row, "expires_at")), "created_at", json_time(row_int(row, "created_at")),
                  "updated_at", json_time(row_int(row, "updated_at")));
    (void)json_object_update_new(sandbox, policy_json(row));
    bool is_pulling = streq(state, "creating") && !*row_text(row, "template_digest");
    (void)json_object_set_new(sandbox, "phase", json_text_or_null(is_pulling ? "pulling" : ""));
    (void)json_object_set_new(sandbox, "lease_expires_at", json_time(row_int(row, "lease_until")));
    (void)json_object_set_new(sandbox, "credentials", json_loads(row_text(row, "credentials"), 0, NULL));
    return sandbox;
}

static int select_one(struct db *db, struct call *call, struct error *err) {
    AUTO_ROWS PGresult *rows =
        db_query(db, "SELECT " VIEW_COLUMNS " FROM sandboxes WHERE id = $1", DB_TEXT(call->sandbox_id.text));
    if (!row_exists(FIRST_ROW(rows)))
        return error_set(err, ERR_NOT_FOUND, "there is no such sandbox");
    call->result = sandbox_json(FIRST_ROW(rows));
    return 0;
}

void serve_get(struct call *call) {
    call_db(call, select_one, call_answer_result);
}

/* Deleted sandboxes have an index of their own, so that they cost an ordinary list nothing. */
#define SELECT_PAGE(deleted)                                                                                 \
    "SELECT " VIEW_COLUMNS " FROM sandboxes WHERE project_id = $1 AND position < $2 AND state " deleted      \
    " AND ($3::text IS NULL OR state = $3) AND ($4::text IS NULL OR name = $4)"                              \
    " AND ($5::text IS NULL OR template = $5 OR substring(template FROM '^[^:@]*') = $5)"                    \
    " AND ($6::text IS NULL OR starts_with(id, $6)) AND ($9::text IS NULL OR parent_id = $9) AND metadata @> $7 ORDER BY position DESC LIMIT $8"

static int select_page(struct db *db, struct call *call, struct error *err) {
    const struct query *query = &call->query;
    AUTO_JSON json_t *metadata = json_object();
    struct page page;
    if (page_read(call, "state template name id_prefix parent_id", metadata, &page, err) < 0 ||
        page_check_id_prefix(call, "sbx_", err) < 0)
        return err->code;
    const char *state = query_get(query, "state");
    if (state && state_from_name(state) == STATE(UNKNOWN))
        return error_set(err, ERR_INVALID_REQUEST, "state \"%.100s\" is not a sandbox's state", state);

    AUTO_FREE char *wanted = json_line(metadata);
    const struct db_param params[] = {DB_TEXT(call->project_id.text),
                                      DB_INT(page.cursor),
                                      DB_TEXT(state),
                                      DB_TEXT(query_get(query, "name")),
                                      DB_TEXT(query_get(query, "template")),
                                      DB_TEXT(query_get(query, "id_prefix")),
                                      DB_TEXT(wanted),
                                      DB_INT(page.limit + 1),
                                      DB_TEXT(query_get(query, "parent_id"))};
    AUTO_ROWS PGresult *rows = db_query_list(
        db, state && streq(state, "deleted") ? SELECT_PAGE("= 'deleted'") : SELECT_PAGE("<> 'deleted'"),
        params, COUNT(params));
    call->result = page_of_rows(rows, page.limit, sandbox_json);
    return 0;
}

void serve_list(struct call *call) {
    call_db(call, select_page, call_answer_result);
}
