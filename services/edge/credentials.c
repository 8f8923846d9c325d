#include "credentials.h"

#include "base/clock.h"
#include "manage.h"
#include "model/credential.h"
#include "page.h"
#include "json/network.h"

#define SELECT_VISIBLE                                                                                       \
    "SELECT id, position, name, project_id, sandbox_id, usage, version, micros(created_at) AS created_at,"   \
    " micros(updated_at) AS updated_at FROM credentials WHERE organization_id = $1 AND coalesce(project_id, $2) = $2"

/* By PLACE(). */
static const char *const PLACES[] = {NULL, "header", "basic_user", "query", "form_field"};

static json_t *credential_json(struct row row) {
    AUTO_PB Berth__Usage *usage = row_message(row, "usage", &berth__usage__descriptor);
    if (!usage || !usage->inject || !usage->inject->place_case)
        return json_pack("{ss ss}", "id", row_text(row, "id"), "name", row_text(row, "name"));
    const char *sandbox_id = row_text(row, "sandbox_id");
    return json_pack(
        "{ss ss s{ss ss*} so so? so s{ss ss* so*} so so so? sI so so}", "id", row_text(row, "id"), "name",
        row_text(row, "name"), "scope", "level",
        *sandbox_id                      ? "sandbox"
        : row_is_null(row, "project_id") ? "organization"
                                         : "project",
        "sandbox_id", *sandbox_id ? sandbox_id : NULL, "hosts", json_texts(usage->hosts, usage->n_hosts),
        "methods", usage->n_methods ? json_texts(usage->methods, usage->n_methods) : NULL, "path_prefix",
        json_text_or_null(usage->path_prefix), "inject", PLACES[usage->inject->place_case],
        usage->inject->header, "format", *usage->inject->format ? usage->inject->format : NULL,
        "keep_existing", usage->inject->keep_existing ? json_true() : NULL, "env",
        json_text_or_null(usage->env), "expires_at", json_time(usage->expires_at), "rate_limit",
        usage->rate_requests ? json_pack("{sI ss}", "requests", (json_int_t)usage->rate_requests, "per",
                                         duration_format(usage->rate_per_ms).text)
                             : NULL,
        "version", (json_int_t)row_int(row, "version"), "created_at", json_time(row_int(row, "created_at")),
        "updated_at", json_time(row_int(row, "updated_at")));
}

static int select_one(struct db *db, struct call *call, struct error *err) {
    AUTO_ROWS PGresult *rows =
        db_query(db, SELECT_VISIBLE " AND id = $3", DB_TEXT(call->organization_id.text),
                 DB_TEXT(call->project_id.text), DB_TEXT(call->path_id.text));
    if (!row_exists(FIRST_ROW(rows)))
        return error_set(err, ERR_NOT_FOUND, "there is no credential with the id \"%s\"", call->path_id.text);
    call->result = credential_json(FIRST_ROW(rows));
    return 0;
}

void serve_get_credential(struct call *call) {
    call_db(call, select_one, call_answer_result);
}

static int select_page(struct db *db, struct call *call, struct error *err) {
    struct page page;
    if (page_read(call, "name sandbox_id", NULL, &page, err) < 0)
        return err->code;
    AUTO_ROWS PGresult *rows = db_query(
        db,
        SELECT_VISIBLE
        " AND position < $3 AND name = coalesce($5, name) AND ($6::text IS NULL OR sandbox_id = $6) ORDER BY position DESC LIMIT $4",
        DB_TEXT(call->organization_id.text), DB_TEXT(call->project_id.text), DB_INT(page.cursor),
        DB_INT(page.limit + 1), DB_TEXT(query_get(&call->query, "name")),
        DB_TEXT(query_get(&call->query, "sandbox_id")));
    call->result = page_of_rows(rows, page.limit, credential_json);
    return 0;
}

void serve_list_credentials(struct call *call) {
    call_db(call, select_page, call_answer_result);
}

static Berth__Injection read_injection(const struct fields *fields) {
    Berth__Injection inject = BERTH__INJECTION__INIT;
    inject.format = field_text(fields, "format", 256);
    inject.keep_existing = field_bool(fields, "keep_existing", false);
    for (size_t place = PLACE(HEADER); place < COUNT(PLACES); place++) {
        if (field(fields, PLACES[place]) && TAKE_AS(inject.place_case, place))
            field_refuse(fields, PLACES[place], "cannot go with another place; make a second credential");
        if (field(fields, PLACES[place]))
            inject.header = field_text(fields, PLACES[place], 256);
    }
    return inject;
}

static void read_scope(const struct fields *fields, Berth__PutCredential *put) {
    struct fields scope = fields_nested(fields, "scope", "level sandbox_id");
    put->level = field_choice(&scope, "level", "project organization sandbox");
    put->sandbox_id = field_text(&scope, "sandbox_id", 63);
    if (put->level == LEVEL(SANDBOX) ? !id_valid(put->sandbox_id, "sbx_") : *put->sandbox_id)
        field_refuse(&scope, "sandbox_id",
                     "must be a sandbox's id with the level \"sandbox\", and absent with the others");
    put->name = field_text(fields, "name", 64);
    if (!credential_name_valid(put->name))
        field_refuse(fields, "name",
                     "must be 1 to 64 letters, digits, \"-\", \"_\" and \".\", and not start as an id does");
}

static int check_scope(const struct call *call, bool of_organization, struct error *err) {
    return of_organization && call->role != ROLE_ADMIN
               ? error_set(err, ERR_FORBIDDEN,
                           "only a key with the role admin may change the organization's credentials")
               : 0;
}

/* `old` is the credential as it is, or NULL to make one. */
static void submit(struct call *call, const json_t *body, const json_t *old, call_fn *then) {
    struct error err;
    struct fields fields = fields_open(
        body, "name value scope hosts methods path_prefix inject env expires_at rate_limit", &err);
    struct fields where =
        fields_nested(&fields, "inject", "header basic_user query form_field format keep_existing env");
    struct fields rate = fields_nested(&fields, "rate_limit", "requests per");
    AUTO(strings_done) struct strings hosts = {0};
    AUTO(strings_done) struct strings methods = {0};
    Berth__PutCredential put = BERTH__PUT_CREDENTIAL__INIT;
    read_scope(&fields, &put);
    field_name_patterns(&fields, "hosts", &hosts);
    field_methods(&fields, "methods", &methods);
    Berth__Injection inject = read_injection(&where);
    Berth__Usage usage = BERTH__USAGE__INIT;
    usage.hosts = hosts.items;
    usage.n_hosts = hosts.count;
    usage.methods = methods.items;
    usage.n_methods = methods.count;
    usage.path_prefix = field_text(&fields, "path_prefix", 1024);
    usage.inject = &inject;
    usage.env = field_text(field(&where, "env") ? &where : &fields, "env", 128);
    if (field(&fields, "expires_at") &&
        !clock_parse(field_text(&fields, "expires_at", 64), &usage.expires_at))
        field_refuse(&fields, "expires_at", "must be a time such as 2030-01-31T12:00:00Z");
    if (rate.object)
        field_require(&rate, "requests");
    usage.rate_requests = field_int(&rate, "requests", 1, INT32_MAX, 0);
    usage.rate_per_ms = field_duration(&rate, "per");

    const char *value = field_text(&fields, "value", CREDENTIAL_VALUE_MAX);
    put.id = call->path_id.text;
    put.version = json_member_int(old, "version");
    put.usage = &usage;
    put.sealed_value = pb_bytes(value, strlen(value));
    if (old && (!streq(put.name, json_member_text(old, "name")) ||
                !json_equal(field(&fields, "scope"), json_object_get(old, "scope"))))
        field_refuse(&fields, "name", "and scope cannot change; make a new credential");
    if (err.code < 0 || check_scope(call, put.level == LEVEL(ORGANIZATION), &err) < 0 ||
        usage_check(&usage, &err) < 0 ||
        ((!old || field(&fields, "value")) && credential_value_check(TEXT_BYTES(value), &err) < 0))
        call_fail(call, &err);
    else
        manage_submit(call, MANAGE(PUT, put, &put), then);
}

static void answer_created(struct call *call) {
    call->status = 201;
    serve_get_credential(call);
}

void serve_create_credential(struct call *call) {
    FORMAT(call->path_id.text, CREDENTIAL_ID_PREFIX "%s", call->seed.text);
    submit(call, call->body, NULL, answer_created);
}

/* What the body leaves out stays, and what only an answer has may be sent back. */
static void update(struct call *call) {
    static const char *const READ_ONLY[] = {"id", "version", "created_at", "updated_at"};
    AUTO_JSON json_t *old = TAKE(call->result);
    AUTO_JSON json_t *whole = json_copy(old);
    (void)json_object_update(whole, call->body);
    for (size_t i = 0; i < COUNT(READ_ONLY); i++)
        (void)json_object_del(whole, READ_ONLY[i]);
    submit(call, whole, old, serve_get_credential);
}

void serve_update_credential(struct call *call) {
    call_db(call, select_one, update);
}

static int check_removal(struct db *db, struct call *call, struct error *err) {
    AUTO_ROWS PGresult *rows =
        db_query(db, "SELECT FROM credentials WHERE id = $1 AND organization_id = $2 AND project_id IS NULL",
                 DB_TEXT(call->path_id.text), DB_TEXT(call->organization_id.text));
    return check_scope(call, row_exists(FIRST_ROW(rows)), err);
}

static void submit_removal(struct call *call) {
    manage_submit(call, MANAGE(REMOVE, remove, call->path_id.text), call_answer_ok);
}

void serve_delete_credential(struct call *call) {
    call_db(call, check_removal, submit_removal);
}
