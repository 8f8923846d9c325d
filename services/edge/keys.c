#include "keys.h"

#include "auth.h"
#include "base/clock.h"
#include "page.h"
#include "tenants.h"
#include "tokens.h"
#include "json/fields.h"

/* Valid ones, of one project. */
enum {
    KEYS_MAX = 10000
};

#define SELECT_KEYS                                                                                                                             \
    "SELECT k.id, k.position, k.name, role, project_id, organization_id, micros(k.created_at) AS created_at, micros(expires_at) AS expires_at," \
    " micros(revoked_at) AS revoked_at, " KEY_IS_VALID                                                                                          \
    " AS valid FROM api_keys k JOIN projects p ON p.id = project_id"

static json_t *key_json(struct row row) {
#define TEXT(column) column, row_text(row, column)
#define TIME(column) column, json_time(row_int(row, column))
    return json_pack("{ss ss ss ss ss ss so so so}", TEXT("id"), TEXT("name"), TEXT("role"),
                     TEXT("project_id"), TEXT("organization_id"), "state",
                     row_bool(row, "valid")           ? "active"
                     : row_is_null(row, "revoked_at") ? "expired"
                                                      : "revoked",
                     TIME("created_at"), TIME("expires_at"), TIME("revoked_at"));
}

/* Without a project: the caller's own, or the first of the organization that is named. */
static int find_project(struct db *db, const struct call *call, const char *organization_id,
                        const char *project_id, struct id *out, struct error *err) {
    struct id organization;
    if (organization_find(db, call, organization_id, &organization, err) < 0)
        return err->code;
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT id FROM projects WHERE id = coalesce(nullif($2, ''), id) AND (organization_id = $1 OR $3) ORDER BY position LIMIT 1",
        DB_TEXT(organization.text),
        DB_TEXT(*project_id || *organization_id ? project_id : call->project_id.text),
        DB_BOOL(is_operator(call) && !*organization_id));
    *out = id_from(row_text(FIRST_ROW(rows), "id"));
    return *out->text ? 0
                      : error_set(err, ERR_NOT_FOUND, "there is no project with the id \"%s\"", project_id);
}

static int64_t read_expiry(const struct fields *fields) {
    int64_t expires_at = 0, in_ms = field_duration(fields, "expires_in");
    if (field(fields, "expires_at") && field(fields, "expires_in"))
        field_refuse(fields, "expires_at", "cannot go with expires_in");
    if (field(fields, "expires_at") &&
        (!clock_parse(field_text(fields, "expires_at", 64), &expires_at) || expires_at < clock_now()))
        field_refuse(fields, "expires_at", "must be a time to come, such as 2040-01-31T12:00:00Z");
    return in_ms ? clock_now() + in_ms * 1000 : expires_at;
}

static int insert_key(struct db *db, struct call *call, struct error *err) {
    struct fields fields =
        fields_open(call->body, "name role organization_id project_id expires_at expires_in", err);
    (void)field_choice(&fields, "role", ROLE_NAMES);
    const char *role = field(&fields, "role") ? field_text(&fields, "role", 16) : "member",
               *name = field_text(&fields, "name", 128),
               *organization_id = field_owner_id(&fields, "organization_id"),
               *project_id = field_owner_id(&fields, "project_id");
    if (!*role)
        field_refuse(&fields, "role", "must be one of: " ROLE_NAMES);
    int64_t expires_at = read_expiry(&fields);
    struct id project, key = key_derive(call);
    if (err->code < 0 || find_project(db, call, organization_id, project_id, &project, err) < 0)
        return err->code;
    struct sha256 hash = sha256(key.text, strlen(key.text));
    FORMAT(call->path_id.text, "key_%.*s", ID_CHARS, sha256_to_hex(sha256(&hash, sizeof hash)).text);
    db_exec(
        db,
        "INSERT INTO api_keys (id, project_id, sha256, role, name, expires_at) SELECT $1, $2, $3, $4, $5, to_timestamp(nullif($6::bigint, 0) / 1e6)"
        " WHERE $7 > (SELECT count(*) FROM api_keys WHERE project_id = $2 AND " KEY_IS_VALID
        ") ON CONFLICT DO NOTHING",
        DB_TEXT(call->path_id.text), DB_TEXT(project.text), DB_BYTES(&hash, sizeof hash), DB_TEXT(role),
        DB_TEXT(name), DB_INT(expires_at), DB_INT(KEYS_MAX));
    AUTO_ROWS PGresult *rows = db_query(db, SELECT_KEYS " WHERE k.id = $1", DB_TEXT(call->path_id.text));
    if (!row_exists(FIRST_ROW(rows)))
        return error_set(err, ERR_QUOTA_EXCEEDED, "the project already has %d keys", KEYS_MAX);
    call->status = 201;
    call->result = key_json(FIRST_ROW(rows));
    (void)json_object_set_new(call->result, "key", json_string(key.text));
    return 0;
}

void serve_create_key(struct call *call) {
    /* The answer must not be stored. A repeat comes to the same key through the seed. */
    call->idempotency_key = NULL;
    call_db(call, insert_key, call_answer_result);
}

static int select_page(struct db *db, struct call *call, struct error *err) {
    struct page page;
    struct id organization;
    if (page_read(call, "organization_id project_id", NULL, &page, err) < 0 ||
        organization_find(db, call, query_get(&call->query, "organization_id"), &organization, err) < 0)
        return err->code;
    AUTO_ROWS PGresult *rows = db_query(
        db,
        SELECT_KEYS
        " WHERE organization_id = $1 AND k.position < $2 AND project_id = coalesce($4, project_id) ORDER BY k.position DESC LIMIT $3",
        DB_TEXT(organization.text), DB_INT(page.cursor), DB_INT(page.limit + 1),
        DB_TEXT(query_get(&call->query, "project_id")));
    call->result = page_of_rows(rows, page.limit, key_json);
    return 0;
}

void serve_list_keys(struct call *call) {
    call_db(call, select_page, call_answer_result);
}

static int revoke_key(struct db *db, struct call *call, struct error *err) {
    AUTO_ROWS PGresult *found = db_query(
        db,
        "UPDATE api_keys k SET revoked_at = coalesce(revoked_at, now()) FROM projects p"
        " WHERE k.id = $1 AND p.id = project_id AND (organization_id = $2 OR $3) RETURNING 1",
        DB_TEXT(call->path_id.text), DB_TEXT(call->organization_id.text), DB_BOOL(is_operator(call)));
    if (!row_exists(FIRST_ROW(found)))
        return error_set(err, ERR_NOT_FOUND, "there is no key with the id \"%s\"", call->path_id.text);
    AUTO_ROWS PGresult *rows = db_query(db, SELECT_KEYS " WHERE k.id = $1", DB_TEXT(call->path_id.text));
    call->result = key_json(FIRST_ROW(rows));
    return 0;
}

void serve_revoke_key(struct call *call) {
    call_db(call, revoke_key, call_answer_result);
}
