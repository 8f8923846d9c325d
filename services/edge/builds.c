#include "builds.h"

#include "build_run.h"
#include "feed.h"
#include "page.h"
#include "sse.h"
#include "json/fields.h"

#define SELECT_BUILDS                                                                                        \
    "SELECT id, position, name, state, step, digest, error_message, micros(created_at) AS created_at, micros(completed_at) AS completed_at FROM builds WHERE project_id = $1"

enum {
    LOG_BATCH = 4
};

static json_t *build_json(struct row row) {
    return json_pack("{ss ss ss ss so so so so}", "id", row_text(row, "id"), "name", row_text(row, "name"),
                     "state", row_text(row, "state"), "step", row_text(row, "step"), "digest",
                     json_text_or_null(row_text(row, "digest")), "error",
                     json_text_or_null(row_text(row, "error_message")), "created_at",
                     json_time(row_int(row, "created_at")), "completed_at",
                     json_time(row_int(row, "completed_at")));
}

static int select_one(struct db *db, struct call *call, struct error *err) {
    AUTO_ROWS PGresult *rows = db_query(db, SELECT_BUILDS " AND id = $2", DB_TEXT(call->project_id.text),
                                        DB_TEXT(call->path_id.text));
    if (!row_exists(FIRST_ROW(rows)))
        return error_set(err, ERR_NOT_FOUND, "there is no build with the id \"%s\"", call->path_id.text);
    json_decref(TAKE_AS(call->result, build_json(FIRST_ROW(rows))));
    return 0;
}

void serve_get_build(struct call *call) {
    call_db(call, select_one, call_answer_result);
}

void build_answer(struct call *call, const struct id *build_id, int status) {
    call->path_id = *build_id;
    call->status = status;
    serve_get_build(call);
}

static int select_page(struct db *db, struct call *call, struct error *err) {
    struct page page;
    if (page_read(call, "name", NULL, &page, err) < 0)
        return err->code;
    AUTO_ROWS PGresult *rows = db_query(
        db,
        SELECT_BUILDS
        " AND position < $2 AND ($4::text IS NULL OR $4 IN (name, split_part(name, ':', 1))) ORDER BY position DESC LIMIT $3",
        DB_TEXT(call->project_id.text), DB_INT(page.cursor), DB_INT(page.limit + 1),
        DB_TEXT(query_get(&call->query, "name")));
    call->result = page_of_rows(rows, page.limit, build_json);
    return 0;
}

void serve_list_builds(struct call *call) {
    call_db(call, select_page, call_answer_result);
}

static int mark_canceled(struct db *db, struct call *call, struct error *err) {
    (void)fields_open(call->body, "", err);
    if (err->code == 0)
        db_exec(db, "UPDATE builds SET cancel = true WHERE project_id = $1 AND id = $2",
                DB_TEXT(call->project_id.text), DB_TEXT(call->path_id.text));
    return err->code ?: select_one(db, call, err);
}

static void on_marked(struct call *call) {
    events_nudge(build_cancel_topic(call->path_id.text).text);
    call_answer(call, 202, TAKE(call->result));
}

void serve_cancel_build(struct call *call) {
    call_db(call, mark_canceled, on_marked);
}

/* ---- Logs ---- */

/* The state is read first, so a build that it shows as ended has all its output. */
static void read_log(struct db *db, struct call *call, struct feed *feed) {
    (void)select_one(db, call, &(struct error){0});
    feed->rows = db_query(
        db,
        "SELECT position, text FROM build_logs WHERE build_id = $1 AND position > $2 ORDER BY position LIMIT $3",
        DB_TEXT(call->path_id.text), DB_INT(feed->after), DB_INT(LOG_BATCH));
    feed->more = PQntuples(feed->rows) == LOG_BATCH;
    feed->over = feed->rows && !feed->more && !streq(json_member_text(call->result, "state"), "running");
}

static void emit_log(struct call *call, struct row row, int64_t after) {
    AUTO_BYTES struct bytes output = row_bytes(row, "text");
    int64_t lost = MAX(row_int(row, "position") - (int64_t)output.size - after, 0);
    AUTO_FREE char *text =
        event_text("log", json_pack("{so sI}", "text", json_lossy(output.data, output.size), "lost_bytes",
                                    (json_int_t)lost));
    sse_emit(call, "log", row_text(row, "position"), text, strlen(text));
}

static void emit_end(struct call *call) {
    if (!streq(json_member_text(call->result, "state"), "running"))
        sse_emit_json(call, "ended", TAKE(call->result));
}

static void follow(struct call *call) {
    static const struct feed_source SOURCE = {read_log, emit_log, emit_end};
    feed_serve(call, &SOURCE, call->path_id.text, 0);
}

void serve_build_logs(struct call *call) {
    call_db(call, select_one, follow);
}
