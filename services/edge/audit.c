#include "audit.h"

#include "page.h"

static json_t *record_json(struct row row) {
    return json_pack("{so ss ss ss so so so so so}", "time", json_time(row_int(row, "at")), "actor",
                     row_text(row, "actor"), "action", row_text(row, "action"), "decision",
                     row_is_null(row, "reason") ? "allow" : "deny", OR_NULL("reason"),
                     OR_NULL("credential_id"), OR_NULL("name"), OR_NULL("sandbox_id"), OR_NULL("host"));
}

static int select_page(struct db *db, struct call *call, struct error *err) {
    struct page page;
    if (page_read(call, "credential_id name sandbox_id", NULL, &page, err) < 0)
        return err->code;
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT position, micros(time) AS at, actor, action, refusal AS reason, credential_id, name, sandbox_id, host FROM audit"
        " WHERE organization_id = $1 AND coalesce(project_id, $2) = $2 AND position < $3 AND ($5::text IS NULL OR credential_id = $5)"
        " AND ($6::text IS NULL OR name = $6) AND ($7::text IS NULL OR sandbox_id = $7) ORDER BY position DESC LIMIT $4",
        DB_TEXT(call->organization_id.text), DB_TEXT(call->project_id.text), DB_INT(page.cursor),
        DB_INT(page.limit + 1), DB_TEXT(query_get(&call->query, "credential_id")),
        DB_TEXT(query_get(&call->query, "name")), DB_TEXT(query_get(&call->query, "sandbox_id")));
    call->result = page_of_rows(rows, page.limit, record_json);
    return 0;
}

void serve_audit(struct call *call) {
    call_db(call, select_page, call_answer_result);
}
