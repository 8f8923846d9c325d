#include "ports.h"

#include "base/clock.h"
#include "e2b/settings.h"
#include "page.h"
#include "port_headers.h"
#include "settings/settings.h"
#include "tokens.h"
#include "json/fields.h"

#define TOKEN_DEFAULT_MS HOUR_MS
#define TOKEN_MAX_MS (30 * DAY_MS)

bool port_host_parse(const char *host, struct id *sandbox_id, int *port) {
    const char *domain = setting_text("edge.domain");
    size_t digits = strspn(host, DIGITS);
    if (digits == 0 || digits > 5 || host[digits] != '-' || !*domain)
        return false;
    const char *id = host + digits + 1, *rest = id + strspn(id, LOWER UPPER DIGITS);
    if (rest - id != ID_CHARS || *rest != '.' || strncasecmp(rest + 1, domain, strlen(domain)) != 0)
        return false;
    rest += 1 + strlen(domain);
    rest += *rest == '.';
    *port = (int)strtol(host, NULL, 10);
    FORMAT(sandbox_id->text, "sbx_%.*s", ID_CHARS, id);
    text_lower(sandbox_id->text);
    return (!*rest || *rest == ':') && *port >= 1 && *port <= 65535;
}

const char *request_tcp_port(const struct http_request *http) {
    const char *colon = strrchr(http_header(http, "Host") ?: "", ':');
    return colon && text_is(colon + 1, DIGITS, 1, 5) ? colon : "";
}

/* With the scheme and TCP port by which the caller reached this edge. */
static json_t *port_json(const struct call *call, int port, const char *token) {
    const char *tcp_port = request_tcp_port(call->http), *domain = setting_text("edge.domain");
    return json_pack("{si so so}", "port", port, "path",
                     json_sprintf("/v1/sandboxes/%s/ports/%d/", call->sandbox_id.text, port), "url",
                     *domain ? json_sprintf("%s://%d-%s.%s%s/%s%s",
                                            request_is_https(call->http) ? "https" : "http", port,
                                            call->sandbox_id.text + strlen("sbx_"), domain, tcp_port,
                                            *token ? "?" PORT_TOKEN_NAME "=" : "", token)
                             : json_null());
}

static int select_ports(struct db *db, struct call *call, struct error *err) {
    int64_t limit, after;
    if (page_limit(call, &limit, err) < 0 || page_cursor(call, 0, &after, err) < 0)
        return err->code;
    AUTO_ROWS PGresult *rows = db_query(
        db, "SELECT port FROM open_ports WHERE sandbox_id = $1 AND port > $2::bigint ORDER BY port LIMIT $3",
        DB_TEXT(call->sandbox_id.text), DB_INT(after), DB_INT(limit + 1));
    json_t *data = json_array();
    ROW_FOREACH (row, rows)
        if (row.index < limit)
            (void)json_array_append_new(data, port_json(call, (int)row_int(row, "port"), ""));
    call->result =
        page_json(data, PQntuples(rows) > limit ? row_text((struct row){rows, (int)limit - 1}, "port") : "");
    return 0;
}

void serve_list_ports(struct call *call) {
    call_db(call, select_ports, call_answer_result);
}

static int open_port(struct db *db, struct call *call, struct error *err) {
    (void)fields_open(call->body, "", err);
    if (err->code < 0)
        return err->code;
    db_exec(db, "INSERT INTO open_ports (sandbox_id, port) VALUES ($1, $2) ON CONFLICT DO NOTHING",
            DB_TEXT(call->sandbox_id.text), DB_INT(call->port));
    call->result = port_json(call, call->port, "");
    return 0;
}

void serve_open_port(struct call *call) {
    call_db(call, open_port, call_answer_result);
}

static int close_port(struct db *db, struct call *call, struct error *err) {
    if (e2b_port_is_public(call->e2b, call->port))
        return error_set(
            err, ERR_FAILED_PRECONDITION,
            "an E2B client made this sandbox with allowPublicTraffic, so its ports cannot be closed");
    db_exec(db, "DELETE FROM open_ports WHERE sandbox_id = $1 AND port = $2", DB_TEXT(call->sandbox_id.text),
            DB_INT(call->port));
    return 0;
}

void serve_close_port(struct call *call) {
    call_db(call, close_port, call_answer_ok);
}

void serve_port_token(struct call *call) {
    struct error err;
    struct fields fields = fields_open(call->body, "expires_in", &err);
    int64_t life_ms = field(&fields, "expires_in") ? field_duration(&fields, "expires_in") : TOKEN_DEFAULT_MS;
    if (life_ms < SECOND_MS || life_ms > TOKEN_MAX_MS)
        field_refuse(&fields, "expires_in", "must be from 1s to 30d");
    if (err.code < 0) {
        call_fail(call, &err);
        return;
    }
    int64_t expires_at = clock_now() + life_ms * 1000;
    AUTO_FREE char *token = token_make(call, expires_at);
    json_t *answer = port_json(call, call->port, token);
    (void)json_object_update_new(answer,
                                 json_pack("{ss so}", "token", token, "expires_at", json_time(expires_at)));
    call_answer(call, 200, answer);
}
