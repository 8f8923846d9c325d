#include "mutations.h"

#include "base/fs.h"
#include "page.h"
#include "routes.h"
#include "tenants.h"

enum {
    FLUSH_MS = 100
};

static json_t *results;
static struct watch timer;

void mutation_begin(struct db *db, struct call *call) {
    /* A WebSocket that sends its token late has left HTTP by now. */
    AUTO_FREE char *action = text_printable(
        PATH("%s %.300s", call->route->method, call->http ? call->http->path : call->route->pattern));
    /* Whatever the call then commits flushes this too. */
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "INSERT INTO mutations (organization_id, project_id, actor, request_id, action, sandbox_id) VALUES ($1, $2, $3, $4, $5, nullif($6, ''))"
        " RETURNING position, set_config('synchronous_commit', 'off', true)",
        DB_TEXT(call->organization_id.text), DB_TEXT(call->project_id.text),
        DB_TEXT(*call->key_id.text ? call->key_id.text : "token"), DB_TEXT(call->request_id.text),
        DB_TEXT(action), DB_TEXT(call->sandbox_id.text));
    call->mutation = row_int(FIRST_ROW(rows), "position");
}

static void write_results(struct db *db, void *json) {
    db_exec(
        db,
        "UPDATE mutations SET (sandbox_id, target_id, result) = (r.sandbox, r.target, r.outcome)"
        " FROM jsonb_to_recordset($1) AS r (at bigint, sandbox text, target text, outcome text)"
        " WHERE position = r.at AND position = ANY (ARRAY(SELECT (jsonb_array_elements($1) ->> 'at')::bigint))",
        DB_TEXT(json));
}

static void on_written(void *json, const struct error *err) {
    free(json);
}

void mutations_flush(void *unused) {
    AUTO_JSON json_t *batch = TAKE(results);
    watch_stop(&timer);
    if (batch)
        db_run(write_results, on_written, json_line(batch));
}

void mutation_end(const struct call *call) {
    if (!call->mutation)
        return;
    if (!results) {
        results = json_array();
        watch_after(&timer, FLUSH_MS, mutations_flush, NULL);
    }
    (void)json_array_append_new(
        results,
        json_pack("{sI so so ss}", "at", (json_int_t)call->mutation, "sandbox",
                  json_text_or_null(call->sandbox_id.text), "target",
                  json_text_or_null(*call->process_id.text ? call->process_id.text : call->path_id.text),
                  "outcome", RESULT_NAME(call->failure)));
}

static json_t *mutation_json(struct row row) {
    return json_pack("{so ss ss ss so so so so}", "time", json_time(row_int(row, "at")), "project_id",
                     row_text(row, "project_id"), "actor", row_text(row, "actor"), "action",
                     row_text(row, "action"), OR_NULL("request_id"), OR_NULL("sandbox_id"),
                     OR_NULL("target_id"), OR_NULL("result"));
}

static int select_page(struct db *db, struct call *call, struct error *err) {
    struct page page;
    struct id organization;
    if (page_read(call, "organization_id sandbox_id actor", NULL, &page, err) < 0 ||
        organization_find(db, call, query_get(&call->query, "organization_id"), &organization, err) < 0)
        return err->code;
    const char *sandbox_id = query_get(&call->query, "sandbox_id");
#define SELECT_PAGE(sandbox)                                                                                                   \
    "SELECT position, micros(time) AS at, project_id, actor, action, request_id, sandbox_id, target_id, result FROM mutations" \
    " WHERE organization_id = $1 AND position < $2 AND actor = coalesce($4, actor) AND " sandbox                               \
    " ORDER BY position DESC LIMIT $3"
    const struct db_param params[] = {DB_TEXT(organization.text), DB_INT(page.cursor), DB_INT(page.limit + 1),
                                      DB_TEXT(query_get(&call->query, "actor")), DB_TEXT(sandbox_id)};
    AUTO_ROWS PGresult *rows =
        db_query_list(db, sandbox_id ? SELECT_PAGE("sandbox_id = $5") : SELECT_PAGE("$5::text IS NULL"),
                      params, COUNT(params));
    call->result = page_of_rows(rows, page.limit, mutation_json);
    return 0;
}

void serve_mutations(struct call *call) {
    call_db(call, select_page, call_answer_result);
}
