#include "history.h"

#include "command.h"
#include "feed.h"
#include "sse.h"

enum {
    BATCH = 200,
    NEWEST = -1
};

static void read_events(struct db *db, struct call *call, struct feed *feed) {
    AUTO_ROWS PGresult *standing = db_query(
        db,
        "SELECT EXISTS (SELECT FROM sandboxes WHERE id = $2 AND state = 'deleted') AS deleted, event_horizon($1) AS horizon",
        DB_TEXT(call->project_id.text), DB_TEXT(call->sandbox_id.text));
    struct row row = FIRST_ROW(standing);
    int64_t horizon = row_int(row, "horizon");
    if (!row_exists(row))
        return;
    feed->after = feed->after == NEWEST ? horizon : feed->after;
#define SELECT_EVENTS(column)                                                                                \
    "SELECT position, payload FROM events WHERE " column                                                     \
    " = $1 AND position > $2 AND position <= $3 ORDER BY position LIMIT $4"
    bool of_one = *call->sandbox_id.text;
    const struct db_param params[] = {DB_TEXT(of_one ? call->sandbox_id.text : call->project_id.text),
                                      DB_INT(feed->after), DB_INT(horizon), DB_INT(BATCH)};
    feed->rows = db_query_list(db, of_one ? SELECT_EVENTS("sandbox_id") : SELECT_EVENTS("project_id"), params,
                               COUNT(params));
    feed->more = PQntuples(feed->rows) == BATCH;
    feed->over = feed->rows && row_bool(row, "deleted") && !feed->more;
}

static void emit(struct call *call, struct row row, int64_t after) {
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

void serve_events(struct call *call) {
    static const struct feed_source SOURCE = {read_events, emit};
    for (size_t i = 0; i < call->query.count; i++) {
        const char *name = call->query.params[i].name;
        /* Or a filter that does not exist would give every event. */
        if (!streq(name, "last_event_id")) {
            call_failf(call, ERR_INVALID_REQUEST, "%.100s is not a known query parameter", name);
            return;
        }
    }
    bool of_one = *call->sandbox_id.text;
    feed_serve(call, &SOURCE, of_one ? call->sandbox_id.text : call->project_id.text, of_one ? 0 : NEWEST);
}
