#include "observe.h"

#include "base/clock.h"
#include "base/log.h"
#include "db/db.h"
#include "db/node.h"
#include "model/wire_error.h"
#include "service/metrics.h"

void observe_answer(const Berth__Command *command, const Berth__Operation *operation,
                    const struct error *refusal, int64_t arrived_at) {
    metric_add(METRIC_COMMANDS, LABELS("result", RESULT_NAME(refusal->code)), 1);
    if (operation)
        metric_observe(METRIC_OPERATION_TIME, LABELS("kind", operation->kind, "phase", "accept"),
                       clock_now() - arrived_at);
    else if (command && refusal->code < 0 && refusal->code != ERR_RATE_LIMITED)
        log_request(LOG_LEVEL_INFO, command->request_id, "refused %.64s: %s", command->id, refusal->message);
}

void observe_end(const Berth__Operation *operation) {
    int64_t started_at = operation->started_at ?: operation->completed_at;
    metric_add(METRIC_OPERATIONS, LABELS("kind", operation->kind, "state", operation->state), 1);
    metric_observe(METRIC_OPERATION_TIME, LABELS("kind", operation->kind, "phase", "queued"),
                   started_at - operation->created_at);
    if (operation->started_at)
        metric_observe(METRIC_OPERATION_TIME, LABELS("kind", operation->kind, "phase", "running"),
                       operation->completed_at - started_at);
    log_request(LOG_LEVEL_INFO, operation->request_id, "%s, %s of %s: %s%s%s", operation->id, operation->kind,
                operation->sandbox_id, operation->state, operation->error ? ": " : "",
                operation->error ? operation->error->message : "");
}

struct count {
    PGresult *rows;
    done_fn *done;
    void *ctx;
};

static void count_in_thread(struct db *db, void *arg) {
    ((struct count *)arg)->rows = db_query(
        db,
        "SELECT (SELECT count(*) FROM operations WHERE completed_at IS NULL) AS operations, (SELECT count(*) FROM waiting) AS room,"
        " (SELECT count(*) FROM outbox) AS outbox, count(lost_at) AS lost,"
        " count(*) FILTER (WHERE lost_at IS NULL AND " NODE_IS_SILENT ") AS silent,"
        " count(*) FILTER (WHERE lost_at IS NULL AND NOT " NODE_IS_SILENT ") AS ready FROM nodes");
}

static void on_counted(void *arg, const struct error *err) {
    static const char *const QUEUES[] = {"operations", "room", "outbox"}, *const STATES[] = {
                                                                              "ready", "silent", "lost"};
    AUTO_FREE struct count *count = arg;
    AUTO_ROWS PGresult *rows = count->rows;
    for (size_t i = 0; !err && i < COUNT(QUEUES); i++)
        metric_set(METRIC_QUEUE_DEPTH, LABELS("queue", QUEUES[i]),
                   (double)row_int(FIRST_ROW(rows), QUEUES[i]));
    for (size_t i = 0; !err && i < COUNT(STATES); i++)
        metric_set(METRIC_NODES, LABELS("state", STATES[i]), (double)row_int(FIRST_ROW(rows), STATES[i]));
    count->done(count->ctx, err);
}

void observe_cluster(struct evbuffer *extra, done_fn *done, void *ctx) {
    db_run(count_in_thread, on_counted, xmemdup(&(struct count){NULL, done, ctx}, sizeof(struct count)));
}
