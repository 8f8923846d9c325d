#include "history.h"

#include "command.h"
#include "session.h"
#include "sse.h"

enum {
    BATCH = 200,
    /* In case the bus has lost an event. It is also how soon a revoked key stops working. */
    RECHECK_MS = 3000
};

struct history {
    /* The last position that has been read; -1 for whatever is newest. */
    int64_t after;
    bool with_worker, stale;
    struct watch timer;
    PGresult *rows;
    bool over;
};

static void history_done(void *arg) {
    struct history *history = arg;
    watch_stop(&history->timer);
    PQclear(history->rows);
}

static void read_in_thread(struct db *db, void *arg) {
    const struct call *call = arg;
    struct history *history = call->state;
    AUTO_ROWS PGresult *standing = db_query(
        db,
        "SELECT NOT EXISTS (SELECT FROM api_keys WHERE id = $2 AND revoked_at IS NULL) AS revoked,"
        "  EXISTS (SELECT FROM sandboxes WHERE id = $3 AND state = 'deleted') AS deleted, event_horizon($1) AS horizon",
        DB_TEXT(call->project_id.text), DB_TEXT(call->key_id.text), DB_TEXT(call->sandbox_id.text));
    struct row row = FIRST_ROW(standing);
    int64_t horizon = row_int(row, "horizon");
    history->over = row_bool(row, "revoked");
    if (!row_exists(row) || history->over)
        return;
    history->after = history->after < 0 ? horizon : history->after;
#define SELECT_EVENTS(column)                                                                                \
    "SELECT position, payload FROM events WHERE " column                                                     \
    " = $1 AND position > $2 AND position <= $3 ORDER BY position LIMIT $4"
    bool of_one = *call->sandbox_id.text;
    const struct db_param params[] = {DB_TEXT(of_one ? call->sandbox_id.text : call->project_id.text),
                                      DB_INT(history->after), DB_INT(horizon), DB_INT(BATCH)};
    history->rows = db_query_list(db, of_one ? SELECT_EVENTS("sandbox_id") : SELECT_EVENTS("project_id"),
                                  params, COUNT(params));
    history->over = history->rows && row_bool(row, "deleted") && PQntuples(history->rows) < BATCH;
}

static void emit(struct call *call, struct row row) {
    AUTO_PB Berth__Event *event = row_message(row, "payload", &berth__event__descriptor);
    if (!event)
        return;
    json_t *fields =
        json_pack("{ss so sI ss so so so?}", "sandbox_id", event->sandbox_id, "time", json_time(event->time),
                  "version", (json_int_t)event->version, "state", STATE_NAME(event->state), "failure_code",
                  json_text_or_null(event->failure_code), "operation",
                  event->operation ? operation_json(event->operation) : json_null(), "detail",
                  json_loads(event->detail_json, 0, NULL));
    AUTO_FREE char *text = event_text(event->type, fields);
    sse_emit(call, event->type, row_text(row, "position"), text, strlen(text));
}

static void read_more(void *arg);

/* A database that is away only delays a stream that has begun. */
static void on_read(void *arg, const struct error *err) {
    struct call *call = arg;
    struct history *history = call->state;
    AUTO_ROWS PGresult *rows = TAKE(history->rows);
    history->with_worker = false;
    if (err && !call->http->responding) {
        call_failf(call, ERR_SERVICE_UNAVAILABLE, "the database is not available");
        return;
    }
    if (!call->http->responding) {
        sse_begin(call);
        call->http->on_drained = call->http->on_gone = read_more;
        /* So that a client which is cut off before the first event can resume too. */
        char start[32];
        FORMAT(start, "id: %jd\n\n", (intmax_t)history->after);
        http_write(call->http, start, strlen(start));
    }
    ROW_FOREACH (row, rows) {
        emit(call, row);
        history->after = row_int(row, "position");
    }
    history->stale |= PQntuples(rows) == BATCH;
    if (history->over)
        call_end_response(call);
    else
        watch_after(&history->timer, history->stale && !err ? 0 : RECHECK_MS, read_more, call);
}

static void read_more(void *arg) {
    struct call *call = arg;
    struct history *history = call->state;
    history->stale = true;
    if (history->with_worker)
        return;
    if (http_client_gone(call->http)) {
        call_end(call);
        return;
    }
    if (call->http->responding && sse_is_full(call))
        return;
    history->stale = false;
    history->with_worker = true;
    watch_stop(&history->timer);
    db_run(read_in_thread, on_read, call);
}

static void on_event(void *call, const Berth__Event *event) {
    read_more(call);
}

void serve_events(struct call *call) {
    uint64_t after = 0;
    struct error err;
    if (session_resume_point(call, &after, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    bool resumes = http_header(call->http, "Last-Event-ID") || query_get(&call->query, "last_event_id");
    struct history *history = call_state(call, sizeof *history, history_done);
    history->after = resumes || *call->sandbox_id.text ? (int64_t)after : -1;
    waiter_start(&call->waiter, *call->sandbox_id.text ? call->sandbox_id.text : call->project_id.text,
                 on_event, call);
    read_more(call);
}
