#include "auth.h"

#include "crypto/crypto.h"
#include "e2b/front.h"
#include "e2b/settings.h"
#include "model/credential.h"
#include "model/spec.h"
#include "mutations.h"
#include "port_headers.h"
#include "routes.h"
#include "service/rates.h"
#include "settings/settings.h"
#include "tokens.h"

void auth_load(struct db *db) {
    tokens_load(db);
    const char *key = setting_text("edge.bootstrap_key");
    if (*key)
        db_exec(db,
                "INSERT INTO api_keys (id, project_id, sha256, role) VALUES ($1, 'prj_default', $2, 'admin')"
                " ON CONFLICT DO NOTHING",
                DB_TEXT(id_new("key_").text),
                DB_BYTES(sha256(key, strlen(key)).bytes, sizeof(struct sha256)));
}

/* Of the sandbox `s`, and of the organization that has the id `organization`. */
#define ADMISSION_COLUMNS(organization)                                                                      \
    WHEREABOUTS_COLUMNS                                                                                      \
    ", s.e2b, CASE WHEN s.credentials <> '{}' THEN (SELECT json_object_agg(env, '" PLACEHOLDER_PREFIX        \
    "' || name) FROM bindings WHERE bound_to = s.id AND env IS NOT NULL) END AS placeholders,"               \
    " (SELECT key FROM organization_keys WHERE organization_id = " organization                              \
    " AND revoked) AS revoked_key, (SELECT requests_per_s FROM organizations WHERE id = " organization       \
    ") AS rate"

static int take_sandbox(struct call *call, struct row row, struct error *err) {
    json_decref(TAKE_AS(call->placeholders, json_loads(row_text(row, "placeholders"), 0, NULL)));
    e2b_settings_load(call, row_text(row, "e2b"));
    if ((call->unplaced = row_is_null(row, "state")))
        return error_set(err, ERR_NOT_FOUND, "there is no sandbox with the id \"%s\"", call->sandbox_id.text);
    /* It may not be frozen yet, since that waits for the operation in progress. */
    if (call->route->flags & ROUTE_GUEST && !row_is_null(row, "revoked_key"))
        return error_set(err, ERR_FORBIDDEN, "the organization's key %s has been revoked",
                         row_text(row, "revoked_key"));
    call->sandbox = whereabouts_from_row(row);
    return 0;
}

bool is_operator(const struct call *call) {
    return call->role == ROLE_ADMIN && streq(call->organization_id.text, DEFAULT_ORGANIZATION);
}

static int check_role(const struct call *call, struct error *err) {
    unsigned flags = call->route->flags;
    if (flags & ROUTE_OPERATOR && !is_operator(call))
        return error_set(err, ERR_FORBIDDEN,
                         "this needs an operator's key: an admin key of the default organization");
    if (flags & ROUTE_ADMIN && call->role != ROLE_ADMIN)
        return error_set(err, ERR_FORBIDDEN, "this needs a key with the role admin");
    if (call->role == ROLE_READ_ONLY && (call_mutates(call) || flags & ROUTE_PORT))
        return error_set(err, ERR_FORBIDDEN, "the key is read-only");
    return 0;
}

/* Once the organization is known. What is over the rate is not audited, or a flood would fill the log. */
static int count(struct db *db, struct call *call, struct row row, struct error *err) {
    /* A port's traffic is the guest's, and an operator must be able to lift a limit. */
    bool is_free =
        call->route->flags & ROUTE_PORT || (call->route->flags & ROUTE_OPERATOR && is_operator(call));
    if (!TAKE_AS(call->counted, true) && !is_free &&
        rates_admit(call->organization_id.text, row_int(row, "rate"), err) < 0)
        return err->code;
    if (call_mutates(call) && !call->maker)
        mutation_begin(db, call);
    return 0;
}

static int look_up_caller(struct db *db, struct call *call, struct error *err) {
    if (!call->credential)
        return error_set(err, ERR_UNAUTHORIZED, "%s",
                         call->route->flags & ROUTE_PORT
                             ? "the port is private; it needs an API key or its token"
                             : "the request has no API key; send \"Authorization: Bearer KEY\"");
    bool is_token = skip_prefix(call->credential, TOKEN_PREFIX) && call->route->flags & ROUTE_TOKEN;
    if ((is_token ? token_check(call, call->credential, err) : api_key_check(call->credential, err)) < 0)
        return err->code;
    struct sha256 hash = sha256(call->credential, strlen(call->credential));
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT k.id, k.role, k.project_id, p.organization_id, " ADMISSION_COLUMNS(
            "p.organization_id") " FROM api_keys k JOIN projects p ON p.id = k.project_id"
                                 " LEFT JOIN sandboxes s ON s.id = $3 AND s.project_id = k.project_id"
                                 " WHERE (k.sha256 = $1 OR k.id = $2) AND revoked_at IS NULL AND coalesce(k.expires_at > now(), true)",
        DB_BYTES(hash.bytes, sizeof hash.bytes), DB_TEXT(call->key_id.text), DB_TEXT(call->sandbox_id.text));
    struct row row = FIRST_ROW(rows);
    if (!row_exists(row))
        return error_set(err, ERR_UNAUTHORIZED, "the API key is unknown, expired or revoked");
    call->key_id = id_from(row_text(row, "id"));
    call->project_id = id_from(row_text(row, "project_id"));
    call->organization_id = id_from(row_text(row, "organization_id"));
    const char *role = row_text(row, "role");
    call->role = streq(role, "admin") ? ROLE_ADMIN : streq(role, "member") ? ROLE_MEMBER : ROLE_READ_ONLY;
    return count(db, call, row, err) ?: (*call->sandbox_id.text ? take_sandbox(call, row, err) : 0) ?: check_role(call, err);
}

static PGresult *select_sandbox(struct db *db, const struct call *call) {
    return db_query(
        db,
        "SELECT organization_id, project_id, split_part(template, ':', 1) AS template,"
        " EXISTS (SELECT FROM open_ports WHERE sandbox_id = s.id AND port = $2) AS opened, " ADMISSION_COLUMNS(
            "s.organization_id") " FROM sandboxes s WHERE id = $1",
        DB_TEXT(call->sandbox_id.text), DB_INT(call->port));
}

static int take_without_key(struct call *call, struct row row, struct error *err) {
    call->key_id = id_from("");
    call->role = ROLE_MEMBER;
    /* In whose name the sandbox is woken. */
    call->organization_id = id_from(row_text(row, "organization_id"));
    call->project_id = id_from(row_text(row, "project_id"));
    return take_sandbox(call, row, err);
}

int auth_take_sandbox(struct db *db, struct call *call, struct error *err) {
    AUTO_ROWS PGresult *rows = select_sandbox(db, call);
    if (take_without_key(call, FIRST_ROW(rows), err) < 0 || count(db, call, FIRST_ROW(rows), err) < 0)
        return err->code;
    e2b_add_variables(call, row_text(FIRST_ROW(rows), "template"));
    return 0;
}

static bool has_sandbox_token(const struct call *call, enum grant grant) {
    return call->credential &&
           streq(sandbox_token_check(call->credential, grant).text, call->sandbox_id.text);
}

/* An opened port serves anyone, also someone whose token has expired. */
static int look_up_port(struct db *db, struct call *call, struct error *err) {
    bool has_token = has_sandbox_token(call, GRANT_TRAFFIC) || has_sandbox_token(call, GRANT_ACCESS);
    int r = has_token ? 0 : look_up_caller(db, call, err);
    if (has_token || r < 0) {
        AUTO_ROWS PGresult *rows = select_sandbox(db, call);
        struct row row = FIRST_ROW(rows);
        e2b_settings_load(call, row_text(row, "e2b"));
        if (has_token || row_bool(row, "opened") || e2b_port_is_public(call->e2b, call->port))
            r = take_without_key(call, row, err);
    }
    if (call->by_host && call->e2b)
        call->fail = e2b_fail;
    return r;
}

bool auth_read_credential(struct call *call) {
    const char *header = http_header(call->http, "Authorization");
    /* For browsers, whose EventSource and WebSocket cannot set a header. A key never goes in a URL. */
    const char *token = query_get(&call->query, "token");
    if (call->route->flags & ROUTE_PORT)
        call->credential = port_credential(call);
    else if (call->fail == e2b_fail && http_header(call->http, "X-API-Key"))
        call->credential = xstrdup(http_header(call->http, "X-API-Key"));
    else if (header && strncasecmp(header, "Bearer ", 7) == 0)
        call->credential = xstrdup(header + 7 + strspn(header + 7, " "));
    else if (token && skip_prefix(token, TOKEN_PREFIX))
        call->credential = xstrdup(token);
    return call->credential;
}

void auth_admit(struct call *call, call_fn *next) {
    call_db(call, call->route->flags & ROUTE_PORT ? look_up_port : look_up_caller, next);
}
