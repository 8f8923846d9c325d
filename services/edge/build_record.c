#include "build_record.h"

#include "base/clock.h"
#include "command.h"
#include "model/template.h"

enum {
    /* Of each build, the newest. */
    LOG_KEPT = 8 << 20,
    SWEEP_MS = 5000,
    DELETE_WITHIN_US = 60000000
};

int64_t count_lines(const void *text, size_t size) {
    int64_t count = 0;
    for (size_t i = 0; i < size; i++)
        count += ((const char *)text)[i] == '\n';
    return count;
}

void build_record(struct db *db, struct build_news *news) {
    AUTO_ROWS PGresult *added =
        news->is_new
            ? db_query(
                  db,
                  "INSERT INTO builds (id, organization_id, project_id, name) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING id",
                  DB_TEXT(news->id.text), DB_TEXT(news->organization_id.text), DB_TEXT(news->project_id.text),
                  DB_TEXT(news->name))
            : NULL;
    if ((news->disowned = news->is_new && !row_exists(FIRST_ROW(added))))
        return;
    /* Both may have been cut in the middle of a character. */
    AUTO_FREE char *step = text_printable(news->step);
    AUTO_FREE char *message = text_printable(news->failure.message);
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "UPDATE builds SET state = $2, step = $3, digest = nullif($4, ''), error_message = nullif($5, ''), error_code = $6, retry_after_s = $7,"
        "  completed_at = CASE WHEN $2 <> 'running' THEN now() END, due_at = now() + CASE WHEN $2 = 'running' THEN " BUILD_SILENCE
        " ELSE '0' END"
        " WHERE id = $1 AND state = 'running' RETURNING cancel",
        DB_TEXT(news->id.text), DB_TEXT(news->state), DB_TEXT(step), DB_TEXT(news->digest), DB_TEXT(message),
        DB_TEXT(news->failure.code ? RESULT_NAME(news->failure.code) : NULL), DB_INT(news->retry_after_s));
    news->disowned = !row_exists(FIRST_ROW(rows));
    news->canceled = row_bool(FIRST_ROW(rows), "cancel");
    size_t size = evbuffer_get_length(news->log);
    if (size && !news->disowned)
        db_exec(
            db,
            "WITH old AS (DELETE FROM build_logs WHERE build_id = $1 AND position < $2::bigint - $4)"
            " INSERT INTO build_logs (build_id, position, text, lines_before, lines_after) VALUES ($1, $2, $3, $6::bigint - $5, $6) ON CONFLICT DO NOTHING",
            DB_TEXT(news->id.text), DB_INT(news->log_end), DB_BYTES(evbuffer_pullup(news->log, -1), size),
            DB_INT(LOG_KEPT), DB_INT(count_lines(evbuffer_pullup(news->log, -1), size)),
            DB_INT(news->log_lines));
}

static struct {
    struct watch timer;
    bool with_worker, again;
    PGresult *leftovers;
} sweep;

/* A create that a builder had sent may be accepted after its end, so each build is looked at for a minute. */
static void find_leftovers(struct db *db, void *ctx) {
    db_exec(
        db,
        "DELETE FROM builds WHERE id IN (SELECT id FROM builds WHERE completed_at < now() - interval '30 days' LIMIT 100)");
    sweep.leftovers = db_query(
        db,
        "WITH due AS (UPDATE builds SET state = CASE state WHEN 'running' THEN 'failed' ELSE state END,"
        "    error_message = CASE state WHEN 'running' THEN 'the edge that ran it has ended' ELSE error_message END,"
        "    completed_at = coalesce(completed_at, now()),"
        "    due_at = CASE WHEN coalesce(completed_at, now()) > now() - interval '1 min' THEN now() + interval '4 s' END"
        "  WHERE id IN (SELECT id FROM builds WHERE due_at <= now() LIMIT 100 FOR UPDATE SKIP LOCKED) RETURNING id, project_id)"
        " SELECT s.id, s.organization_id, s.project_id FROM due JOIN sandboxes s USING (project_id)"
        " WHERE s.state <> 'deleted' AND s.metadata ->> '" BUILD_METADATA "' = due.id");
}

static void on_sweep_due(void *ctx) {
    builds_sweep();
}

static void on_found(void *ctx, const struct error *err) {
    AUTO_ROWS PGresult *rows = TAKE(sweep.leftovers);
    ROW_FOREACH (row, rows) {
        struct call caller = {.organization_id = id_from(row_text(row, "organization_id")),
                              .project_id = id_from(row_text(row, "project_id"))};
        struct id id = id_new("op_");
        Berth__DeleteSandbox action = BERTH__DELETE_SANDBOX__INIT;
        action.sandbox_id = row_text(row, "id");
        Berth__Command *command = COMMAND(DELETE, delete_, &action);
        command->id = id.text;
        command->accept_by = clock_now() + DELETE_WITHIN_US;
        command_send(&caller, command);
    }
    sweep.with_worker = false;
    watch_after(&sweep.timer, TAKE_AS(sweep.again, false) ? 0 : SWEEP_MS, on_sweep_due, NULL);
}

void builds_sweep(void) {
    sweep.again = TAKE_AS(sweep.with_worker, true);
    if (!sweep.again)
        db_run(find_leftovers, on_found, NULL);
}
