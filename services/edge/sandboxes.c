#include "sandboxes.h"

#include "command.h"
#include "fields.h"
#include "model/spec.h"
#include "page.h"

/* Fields of the API that need parts which Berth does not have. They are refused, never ignored. */
#define UNSUPPORTED_FIELDS                                                                                   \
    "snapshot_id network_policy credentials idle_timeout idle_action auto_wake ttl ttl_action on_crash queue_timeout"

#define VIEW_COLUMNS                                                                                          \
    "id, position, name, state, failure_code, failure_message, template, template_digest, vcpu, memory_mib, " \
    "disk_mib, metadata, vmm, kvm, node_id, micros(created_at) AS created_at, micros(updated_at) AS updated_at"

static void refuse_unsupported(const struct fields *fields) {
    AUTO(strings_done) struct strings names = {0};
    strings_add_words(&names, UNSUPPORTED_FIELDS);
    for (size_t i = 0; i < names.count; i++)
        if (field(fields, names.items[i]))
            field_refuse(fields, names.items[i], "is not supported by this version of Berth");
}

void serve_create(struct call *call) {
    struct error err;
    struct fields fields = fields_open(
        call->body, "template name env metadata resources runtime require_kvm " UNSUPPORTED_FIELDS, &err);
    refuse_unsupported(&fields);
    struct fields size = fields_nested(&fields, "resources", "vcpu memory_mib disk_mib");
    Berth__Resources resources = BERTH__RESOURCES__INIT;
    resources.vcpu = field_int(&size, "vcpu", 1, VCPU_MAX, 0);
    resources.memory_mib = field_int(&size, "memory_mib", MEMORY_MIB_MIN, MEMORY_MIB_MAX, 0);
    resources.disk_mib = field_int(&size, "disk_mib", 1, DISK_MIB_MAX, 0);
    /* Only a preference, and a node has one VMM. */
    (void)field_choice(&fields, "runtime", "auto qemu firecracker fc");

    AUTO(pairs_done) struct pairs metadata = field_pairs(&fields, "metadata");
    AUTO(pairs_done) struct pairs variables = field_pairs(&fields, "env");
    Berth__Environment env = field_environment(&fields, variables);
    Berth__CreateSandbox create = BERTH__CREATE_SANDBOX__INIT;
    create.template_ = field_text(&fields, "template", 256);
    create.name = field_text(&fields, "name", SANDBOX_NAME_MAX);
    create.require_kvm = field_bool(&fields, "require_kvm", false);
    create.resources = &resources;
    create.metadata = metadata.items;
    create.n_metadata = metadata.count;

    AUTO_BYTES struct bytes sealed = {0};
    if (err.code < 0 || create_check(&create, &err) < 0 || command_seal_env(call, &env, &sealed, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    create.sealed_env = pb_bytes(sealed.data, sealed.size);
    Berth__Command command = BERTH__COMMAND__INIT;
    command.action_case = BERTH__COMMAND__ACTION_CREATE;
    command.create = &create;
    command_submit(call, &command);
}

void serve_delete(struct call *call) {
    Berth__DeleteSandbox action = BERTH__DELETE_SANDBOX__INIT;
    action.sandbox_id = call->sandbox_id.text;
    Berth__Command command = BERTH__COMMAND__INIT;
    command.action_case = BERTH__COMMAND__ACTION_DELETE;
    command.delete_ = &action;
    command_submit(call, &command);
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
    json_t *resources =
        json_pack("{sI sI sI}", "vcpu", (json_int_t)row_int(row, "vcpu"), "memory_mib",
                  (json_int_t)row_int(row, "memory_mib"), "disk_mib", (json_int_t)row_int(row, "disk_mib"));
    return json_pack("{ss so ss so so ss ss so so ss ss ss sn so so}", "id", row_text(row, "id"), "name",
                     json_text_or_null(row_text(row, "name")), "state", state, "failure_code",
                     json_text_or_null(row_text(row, "failure_code")), "conditions", conditions, "template",
                     row_text(row, "template"), "template_digest", row_text(row, "template_digest"),
                     "resources", resources, "metadata", json_loads(row_text(row, "metadata"), 0, NULL),
                     "runtime", row_text(row, "vmm"), "accelerator", kvm ? "kvm" : "emulation", "node_id",
                     row_text(row, "node_id"), "expires_at", "created_at",
                     json_time(row_int(row, "created_at")), "updated_at",
                     json_time(row_int(row, "updated_at")));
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

/* Collects the `metadata.KEY` filters, and refuses a parameter that is no filter. */
static int check_filters(const struct query *query, json_t *metadata, struct error *err) {
    static const char *const KNOWN[] = {"limit", "cursor", "state", "template", "name", "id_prefix"};
    for (const struct query_param *param = query->params; param < query->params + query->count; param++) {
        const char *key = skip_prefix(param->name, "metadata.");
        bool known = key;
        for (size_t i = 0; i < COUNT(KNOWN); i++)
            known |= streq(param->name, KNOWN[i]);
        if (!known)
            return error_set(err, ERR_INVALID_REQUEST, "%.100s is not a known query parameter", param->name);
        if (!utf8_valid(param->value, strlen(param->value)) ||
            (key && json_object_set_new(metadata, key, json_string(param->value)) < 0))
            return error_set(err, ERR_INVALID_REQUEST, "the query parameter %.100s is not UTF-8",
                             param->name);
    }
    const char *state = query_get(query, "state");
    if (state && state_from_name(state) == BERTH__STATE__STATE_UNKNOWN)
        return error_set(err, ERR_INVALID_REQUEST, "state \"%.100s\" is not a sandbox's state", state);
    return 0;
}

/* Deleted sandboxes have an index of their own, so that they cost an ordinary list nothing. */
#define SELECT_PAGE(deleted)                                                                                 \
    "SELECT " VIEW_COLUMNS " FROM sandboxes WHERE project_id = $1 AND position < $2 AND state " deleted      \
    " AND ($3::text IS NULL OR state = $3) AND ($4::text IS NULL OR name = $4)"                              \
    " AND ($5::text IS NULL OR template = $5 OR substring(template FROM '^[^:@]*') = $5)"                    \
    " AND ($6::text IS NULL OR starts_with(id, $6)) AND metadata @> $7 ORDER BY position DESC LIMIT $8"

static int select_page(struct db *db, struct call *call, struct error *err) {
    const struct query *query = &call->query;
    AUTO_JSON json_t *metadata = json_object();
    int64_t limit, cursor;
    if (page_limit(call, &limit, err) < 0 || page_cursor(call, INT64_MAX, &cursor, err) < 0 ||
        check_filters(query, metadata, err) < 0)
        return err->code;

    AUTO_FREE char *wanted = json_line(metadata);
    const char *state = query_get(query, "state");
    const struct db_param params[] = {DB_TEXT(call->project_id.text),
                                      DB_INT(cursor),
                                      DB_TEXT(state),
                                      DB_TEXT(query_get(query, "name")),
                                      DB_TEXT(query_get(query, "template")),
                                      DB_TEXT(query_get(query, "id_prefix")),
                                      DB_TEXT(wanted),
                                      DB_INT(limit + 1)};
    AUTO_ROWS PGresult *rows = db_query_list(
        db, state && streq(state, "deleted") ? SELECT_PAGE("= 'deleted'") : SELECT_PAGE("<> 'deleted'"),
        params, COUNT(params));
    json_t *data = json_array();
    ROW_FOREACH (row, rows)
        if (row.index < limit)
            (void)json_array_append_new(data, sandbox_json(row));
    bool more = PQntuples(rows) > limit;
    call->result = page_json(data, more ? row_text((struct row){rows, (int)limit - 1}, "position") : "");
    return 0;
}

void serve_list(struct call *call) {
    call_db(call, select_page, call_answer_result);
}
