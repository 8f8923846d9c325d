#include "feed.h"

#include "auth.h"
#include "session.h"
#include "sse.h"

/* In case the bus has lost an event. It is also how soon a revoked key stops working. */
enum {
    RECHECK_MS = 3000
};

struct reader {
    struct feed feed;
    const struct feed_source *source;
    bool with_worker, stale;
    struct watch timer;
};

static void reader_done(void *arg) {
    struct reader *reader = arg;
    watch_stop(&reader->timer);
    PQclear(reader->feed.rows);
}

static void read_in_thread(struct db *db, void *arg) {
    struct call *call = arg;
    struct reader *reader = call->state;
    AUTO_ROWS PGresult *key =
        db_query(db, "SELECT NOT EXISTS (SELECT FROM api_keys WHERE id = $1 AND " KEY_IS_VALID ") AS revoked",
                 DB_TEXT(call->key_id.text));
    reader->feed.more = false;
    reader->feed.over = row_bool(FIRST_ROW(key), "revoked");
    if (row_exists(FIRST_ROW(key)) && !reader->feed.over)
        reader->source->read(db, call, &reader->feed);
}

static void read_more(void *arg);

/* A database that is away only delays a stream that has begun. */
static void on_read(void *arg, const struct error *err) {
    struct call *call = arg;
    struct reader *reader = call->state;
    struct feed *feed = &reader->feed;
    AUTO_ROWS PGresult *rows = TAKE(feed->rows);
    reader->with_worker = false;
    if (err && !call->http->responding) {
        call_failf(call, ERR_SERVICE_UNAVAILABLE, "the database is not available");
        return;
    }
    if (!call->http->responding) {
        sse_begin(call);
        call->http->on_drained = call->http->on_gone = read_more;
        /* So that a client which is cut off before the first event can resume too. */
        char start[32];
        FORMAT(start, "id: %jd\n\n", (intmax_t)feed->after);
        http_write(call->http, start, strlen(start));
    }
    ROW_FOREACH (row, rows)
        reader->source->emit(call, row, TAKE_AS(feed->after, row_int(row, "position")));
    reader->stale |= feed->more;
    if (feed->over && reader->source->end)
        reader->source->end(call);
    if (feed->over)
        call_end_response(call);
    else
        watch_after(&reader->timer, reader->stale && !err ? 0 : RECHECK_MS, read_more, call);
}

static void read_more(void *arg) {
    struct call *call = arg;
    struct reader *reader = call->state;
    reader->stale = true;
    if (reader->with_worker)
        return;
    if (http_client_gone(call->http)) {
        call_end(call);
        return;
    }
    if (call->http->responding && sse_is_full(call))
        return;
    reader->stale = false;
    reader->with_worker = true;
    watch_stop(&reader->timer);
    db_run(read_in_thread, on_read, call);
}

static void on_event(void *call, const Berth__Event *event) {
    read_more(call);
}

void feed_serve(struct call *call, const struct feed_source *source, const char *topic, int64_t after) {
    uint64_t resume_point = 0;
    struct error err;
    if (session_resume_point(call, &resume_point, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    bool resumes = http_header(call->http, "Last-Event-ID") || query_get(&call->query, "last_event_id");
    struct reader *reader = call_state(call, sizeof *reader, reader_done);
    reader->source = source;
    reader->feed.after = resumes ? (int64_t)resume_point : after;
    waiter_start(&call->waiter, topic, on_event, call);
    read_more(call);
}
