#include "store_check.h"

#include "json/fields.h"

enum {
    FINDINGS_MAX = 1000,
    /* For each finding. */
    SANDBOXES_MAX = 100
};

/* What has been deleted matters only for as long as a sandbox would go back to it. */
#define FROM_FINDINGS                                                                                         \
    " FROM store_check_items i LEFT JOIN snapshots k ON k.id = i.id WHERE result IN ('damaged', 'unchecked')" \
    " AND (i.organization_id IS NULL OR k.state = 'ready' OR EXISTS (SELECT FROM sandboxes WHERE anchor_id = i.id))"

static json_t *finding_json(struct row row) {
    return json_pack("{ss so so so so so}", "result", row_text(row, "result"), "problem",
                     json_text(row_text(row, "problem")), "snapshot_id",
                     json_text_or_null(row_text(row, "snapshot_id")), "template_digest",
                     json_text_or_null(row_text(row, "digest")), "organization_id",
                     json_text_or_null(row_text(row, "organization_id")), "sandboxes",
                     json_loads(row_text(row, "sandboxes"), 0, NULL));
}

/* A sandbox is affected by its own snapshots, by the one that it would go back to, and by its template. */
static json_t *select_findings(struct db *db) {
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT f.*, (SELECT coalesce(json_agg(s), '[]') FROM (SELECT id, name, state FROM sandboxes"
        "    WHERE state <> 'deleted' AND (id = f.sandbox_id OR anchor_id = f.snapshot_id OR template_digest = f.digest)"
        "    LIMIT $2) s) AS sandboxes"
        " FROM (SELECT result, problem, i.organization_id, k.sandbox_id,"
        "    CASE WHEN k.origin <> 'template' THEN k.id END AS snapshot_id,"
        "    CASE WHEN k.id IS NULL THEN i.id WHEN k.origin = 'template'"
        "      THEN (SELECT digest FROM releases WHERE snapshot_id = k.id) END AS digest" FROM_FINDINGS
        "    ORDER BY i.position LIMIT $1) f",
        DB_INT(FINDINGS_MAX), DB_INT(SANDBOXES_MAX));
    json_t *findings = json_array();
    ROW_FOREACH (row, rows)
        (void)json_array_append_new(findings, finding_json(row));
    return findings;
}

static int select_check(struct db *db, struct call *call, struct error *err) {
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT CASE WHEN completed_at IS NULL THEN 'running' WHEN failure IS NULL THEN 'completed'"
        "    ELSE 'failed' END AS state, micros(started_at) AS started_at, micros(completed_at) AS completed_at,"
        "  failure, counted.*, (SELECT count(*)" FROM_FINDINGS ") AS finding_count"
        " FROM store_check, (SELECT count(*) AS total, count(result) AS checked FROM store_check_items) counted"
        " WHERE started_at IS NOT NULL");
    struct row row = FIRST_ROW(rows);
    if (!row_exists(row))
        return error_set(err, ERR_NOT_FOUND, "the store has not been checked yet");
    call->result = json_pack(
        "{ss so so so sI sI sI so}", "state", row_text(row, "state"), "started_at",
        json_time(row_int(row, "started_at")), "completed_at", json_time(row_int(row, "completed_at")),
        "error", json_text_or_null(row_text(row, "failure")), "total", (json_int_t)row_int(row, "total"),
        "checked", (json_int_t)row_int(row, "checked"), "finding_count",
        (json_int_t)row_int(row, "finding_count"), "findings", select_findings(db));
    return 0;
}

void serve_get_store_check(struct call *call) {
    call_db(call, select_check, call_answer_result);
}

static int start_check(struct db *db, struct call *call, struct error *err) {
    (void)fields_open(call->body, "", err);
    if (err->code < 0)
        return err->code;
    db_exec(db, "SELECT store_check_start()");
    return select_check(db, call, err);
}

void serve_start_store_check(struct call *call) {
    call_db(call, start_check, call_answer_result);
}
