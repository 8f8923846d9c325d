#include "snapshots.h"

#include "page.h"
#include "sandboxes.h"

#define SELECT_READY                                                                                              \
    "SELECT id, position, sandbox_id, kind, origin, label, manifest_sha256 IS NOT NULL AS durable, stored_bytes," \
    " template, template_digest, vcpu, memory_mib, disk_mib, micros(created_at) AS created_at"                    \
    " FROM snapshots WHERE project_id = $1 AND state = 'ready'"

static json_t *snapshot_json(struct row row) {
    return json_pack("{ss ss ss ss so sb sI ss ss so so}", "id", row_text(row, "id"), "sandbox_id",
                     row_text(row, "sandbox_id"), "kind", row_text(row, "kind"), "origin",
                     row_text(row, "origin"), "label", json_text_or_null(row_text(row, "label")), "durable",
                     row_bool(row, "durable"), "stored_bytes", (json_int_t)row_int(row, "stored_bytes"),
                     "template", row_text(row, "template"), "template_digest",
                     row_text(row, "template_digest"), "resources", resources_json(row), "created_at",
                     json_time(row_int(row, "created_at")));
}

static int select_one(struct db *db, struct call *call, struct error *err) {
    AUTO_ROWS PGresult *rows = db_query(db, SELECT_READY " AND id = $2", DB_TEXT(call->project_id.text),
                                        DB_TEXT(call->path_id.text));
    if (!row_exists(FIRST_ROW(rows)))
        return error_set(err, ERR_NOT_FOUND, "there is no snapshot with the id \"%s\"", call->path_id.text);
    call->result = snapshot_json(FIRST_ROW(rows));
    return 0;
}

void serve_get_snapshot(struct call *call) {
    call_db(call, select_one, call_answer_result);
}

static int select_page(struct db *db, struct call *call, struct error *err) {
    struct page page;
    if (page_read(call, "kind origin label id_prefix", NULL, &page, err) < 0 ||
        page_check_id_prefix(call, "snap_", err) < 0)
        return err->code;
#define SELECT_PAGE(sandbox)                                                                                 \
    SELECT_READY                                                                                             \
    " AND position < $2 AND " sandbox                                                                        \
    " AND kind = coalesce($5, kind) AND origin = coalesce($6, nullif(origin, 'build'))"                      \
    " AND ($7::text IS NULL OR label = $7) AND starts_with(id, $8) ORDER BY position DESC LIMIT $3"
    const struct db_param params[] = {DB_TEXT(call->project_id.text),
                                      DB_INT(page.cursor),
                                      DB_INT(page.limit + 1),
                                      DB_TEXT(call->sandbox_id.text),
                                      DB_TEXT(query_get(&call->query, "kind")),
                                      DB_TEXT(query_get(&call->query, "origin")),
                                      DB_TEXT(query_get(&call->query, "label")),
                                      DB_TEXT(query_get(&call->query, "id_prefix") ?: "")};
    AUTO_ROWS PGresult *rows =
        db_query_list(db, *call->sandbox_id.text ? SELECT_PAGE("sandbox_id = $4") : SELECT_PAGE("$4 = ''"),
                      params, COUNT(params));
    call->result = page_of_rows(rows, page.limit, snapshot_json);
    return 0;
}

void serve_list_snapshots(struct call *call) {
    call_db(call, select_page, call_answer_result);
}
