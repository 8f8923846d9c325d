#include "tenants.h"

#include "auth.h"
#include "page.h"
#include "json/fields.h"

enum {
    NAME_BYTES_MAX = 64,
    PROJECTS_MAX = 10000,
    RATE_MAX = 1000000
};

#define QUOTAS "sandboxes memory_mib stored_bytes requests_per_second"
#define SELECT_ORGANIZATIONS                                                                                                                   \
    "SELECT id, name, position, micros(created_at) AS created_at, json_build_object('sandboxes', max_sandboxes, 'memory_mib', max_memory_mib," \
    " 'stored_bytes', max_stored_bytes, 'requests_per_second', requests_per_s) AS quotas, json_build_object('sandboxes', sandboxes,"           \
    " 'memory_mib', memory_mib, 'stored_bytes', stored_bytes) AS used FROM organizations JOIN usage ON organization_id = id"
#define PROJECT_COLUMNS "id, organization_id, name, position, micros(created_at) AS created_at"

int organization_find(struct db *db, const struct call *call, const char *id, struct id *out,
                      struct error *err) {
    *out = call->organization_id;
    if (!id || !*id || streq(id, out->text))
        return 0;
    AUTO_ROWS PGresult *rows = is_operator(call) && id_valid(id, "org_")
                                   ? db_query(db, "SELECT FROM organizations WHERE id = $1", DB_TEXT(id))
                                   : NULL;
    *out = id_from(id);
    return row_exists(FIRST_ROW(rows))
               ? 0
               : error_set(err, ERR_NOT_FOUND, "there is no organization with the id \"%s\"", out->text);
}

const char *field_owner_id(const struct fields *fields, const char *key) {
    const char *id = field_text(fields, key, 63);
    if (field(fields, key) && !*id)
        field_refuse(fields, key, "must not be empty; leave it out for the key's own");
    return id;
}

static const char *read_name(const struct fields *fields) {
    field_require(fields, "name");
    const char *name = field_text(fields, "name", NAME_BYTES_MAX);
    if (!text_is(name, LOWER UPPER DIGITS "-_.", 1, NAME_BYTES_MAX) || skip_prefix(name, "org_") ||
        skip_prefix(name, "prj_"))
        field_refuse(fields, "name",
                     "must be 1 to %d letters, digits, \"-\", \"_\" and \".\", and not start as an id does",
                     NAME_BYTES_MAX);
    return name;
}

/* ---- Organizations ---- */

static json_t *organization_json(struct row row) {
    return json_pack("{ss ss so so so}", "id", row_text(row, "id"), "name", row_text(row, "name"), "quotas",
                     json_loads(row_text(row, "quotas"), 0, NULL), "usage",
                     json_loads(row_text(row, "used"), 0, NULL), "created_at",
                     json_time(row_int(row, "created_at")));
}

static int select_organization(struct db *db, struct call *call, struct error *err) {
    struct id id;
    if (organization_find(db, call, call->path_id.text, &id, err) < 0)
        return err->code;
    AUTO_ROWS PGresult *rows = db_query(db, SELECT_ORGANIZATIONS " WHERE id = $1", DB_TEXT(id.text));
    call->result = organization_json(FIRST_ROW(rows));
    return 0;
}

void serve_get_organization(struct call *call) {
    call_db(call, select_organization, call_answer_result);
}

static int select_organizations(struct db *db, struct call *call, struct error *err) {
    struct page page;
    if (page_read(call, "name", NULL, &page, err) < 0)
        return err->code;
    AUTO_ROWS PGresult *rows = db_query(
        db,
        SELECT_ORGANIZATIONS
        " WHERE ($1 OR id = $2) AND position < $3 AND name = coalesce($5, name) ORDER BY position DESC LIMIT $4",
        DB_BOOL(is_operator(call)), DB_TEXT(call->organization_id.text), DB_INT(page.cursor),
        DB_INT(page.limit + 1), DB_TEXT(query_get(&call->query, "name")));
    call->result = page_of_rows(rows, page.limit, organization_json);
    return 0;
}

void serve_list_organizations(struct call *call) {
    call_db(call, select_organizations, call_answer_result);
}

/* As JSON, for the caller to free. */
static char *read_quotas(const struct fields *fields) {
    struct fields quotas = fields_nested(fields, "quotas", QUOTAS);
    (void)field_int(&quotas, "sandboxes", 0, INT32_MAX, 0);
    (void)field_int(&quotas, "memory_mib", 0, INT64_C(1) << 53, 0);
    (void)field_int(&quotas, "stored_bytes", 0, INT64_C(1) << 53, 0);
    (void)field_int(&quotas, "requests_per_second", 1, RATE_MAX, 0);
    return quotas.object ? json_line(quotas.object) : xstrdup("{}");
}

#define QUOTA(column, name)                                                                                  \
    column " = CASE WHEN $2::jsonb ? '" name "' THEN ($2 ->> '" name "')::numeric ELSE " column " END"

static int set_quotas(struct db *db, struct call *call, const char *quotas, struct error *err) {
    db_exec(db,
            "UPDATE organizations SET " QUOTA("max_sandboxes", "sandboxes") ", " QUOTA(
                "max_memory_mib",
                "memory_mib") ", " QUOTA("max_stored_bytes",
                                         "stored_bytes") ", " QUOTA("requests_per_s",
                                                                    "requests_per_second") " WHERE id = $1",
            DB_TEXT(call->path_id.text), DB_TEXT(quotas));
    return select_organization(db, call, err);
}

/* Ids come from the seed, so that a repeated attempt finds what the first has made. */
static int insert_organization(struct db *db, struct call *call, struct error *err) {
    struct fields fields = fields_open(call->body, "name quotas", err);
    const char *name = read_name(&fields);
    AUTO_FREE char *quotas = read_quotas(&fields);
    if (err->code < 0)
        return err->code;
    FORMAT(call->path_id.text, "org_%s", call->seed.text);
    db_exec(
        db,
        "WITH made AS (INSERT INTO organizations (id, name) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING id)"
        " INSERT INTO projects (id, organization_id, name) SELECT 'prj_' || $3, id, 'default' FROM made",
        DB_TEXT(call->path_id.text), DB_TEXT(name), DB_TEXT(call->seed.text));
    call->status = 201;
    return set_quotas(db, call, quotas, err) < 0
               ? error_set(err, ERR_CONFLICT, "there is already an organization named \"%s\"", name)
               : 0;
}

void serve_create_organization(struct call *call) {
    call_db(call, insert_organization, call_answer_result);
}

static int update_organization(struct db *db, struct call *call, struct error *err) {
    struct fields fields = fields_open(call->body, "quotas", err);
    AUTO_FREE char *quotas = read_quotas(&fields);
    return err->code ?: set_quotas(db, call, quotas, err);
}

void serve_update_organization(struct call *call) {
    call_db(call, update_organization, call_answer_result);
}

/* ---- Projects ---- */

static json_t *project_json(struct row row) {
    return json_pack("{ss ss ss so}", "id", row_text(row, "id"), "organization_id",
                     row_text(row, "organization_id"), "name", row_text(row, "name"), "created_at",
                     json_time(row_int(row, "created_at")));
}

static int insert_project(struct db *db, struct call *call, struct error *err) {
    struct fields fields = fields_open(call->body, "name organization_id", err);
    const char *name = read_name(&fields), *asked = field_owner_id(&fields, "organization_id");
    struct id organization;
    if (err->code < 0 || organization_find(db, call, asked, &organization, err) < 0)
        return err->code;
    FORMAT(call->path_id.text, "prj_%s", call->seed.text);
    db_exec(db,
            "INSERT INTO projects (id, organization_id, name) SELECT $1, $2, $3"
            " WHERE $4 > (SELECT count(*) FROM projects WHERE organization_id = $2) ON CONFLICT DO NOTHING",
            DB_TEXT(call->path_id.text), DB_TEXT(organization.text), DB_TEXT(name), DB_INT(PROJECTS_MAX));
    AUTO_ROWS PGresult *rows =
        db_query(db, "SELECT " PROJECT_COLUMNS " FROM projects WHERE organization_id = $1 AND name = $2",
                 DB_TEXT(organization.text), DB_TEXT(name));
    if (!row_exists(FIRST_ROW(rows)))
        return error_set(err, ERR_QUOTA_EXCEEDED, "the organization already has %d projects", PROJECTS_MAX);
    if (!streq(row_text(FIRST_ROW(rows), "id"), call->path_id.text))
        return error_set(err, ERR_CONFLICT, "there is already a project named \"%s\"", name);
    call->status = 201;
    call->result = project_json(FIRST_ROW(rows));
    return 0;
}

void serve_create_project(struct call *call) {
    call_db(call, insert_project, call_answer_result);
}

static int select_projects(struct db *db, struct call *call, struct error *err) {
    struct page page;
    struct id organization;
    if (page_read(call, "organization_id name", NULL, &page, err) < 0 ||
        organization_find(db, call, query_get(&call->query, "organization_id"), &organization, err) < 0)
        return err->code;
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT " PROJECT_COLUMNS
        " FROM projects WHERE organization_id = $1 AND ($2 OR id = $3) AND position < $4"
        " AND name = coalesce($6, name) ORDER BY position DESC LIMIT $5",
        DB_TEXT(organization.text), DB_BOOL(call->role == ROLE_ADMIN), DB_TEXT(call->project_id.text),
        DB_INT(page.cursor), DB_INT(page.limit + 1), DB_TEXT(query_get(&call->query, "name")));
    call->result = page_of_rows(rows, page.limit, project_json);
    return 0;
}

void serve_list_projects(struct call *call) {
    call_db(call, select_projects, call_answer_result);
}
