#include "topology.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/workers.h"
#include "subjects.h"

struct job {
    struct id node_id;
    done_fn *done;
    void *ctx;
};

static int ensure_shared(struct error *err) {
    struct subject commands = subject_of(SUBJECT_COMMAND, "*"), reports = subject_of(SUBJECT_REPORT, "*"),
                   assignments = subject_of(SUBJECT_ASSIGN, "*"),
                   events = subject_of(SUBJECT_EVENT, "*", "*");
    const struct bus_stream streams[] = {
        {STREAM_COMMANDS, commands.text, true, HOUR_MS, 64 * MIB},
        {STREAM_REPORTS, reports.text, true, HOUR_MS, 64 * MIB},
        {STREAM_ASSIGNMENTS, assignments.text, true, HOUR_MS, 64 * MIB},
        {STREAM_EVENTS, events.text, false, DAY_MS, 256 * MIB},
    };
    for (size_t i = 0; i < COUNT(streams); i++)
        if (bus_ensure_stream(&streams[i], err) < 0)
            return err->code;
    return bus_ensure_consumer(STREAM_COMMANDS, SCHEDULER_GROUP, commands.text, SUBJECT_DELIVER_COMMANDS, err)
               ?: bus_ensure_consumer(STREAM_REPORTS, SCHEDULER_GROUP, reports.text, SUBJECT_DELIVER_REPORTS,
                                      err);
}

static int ensure(void *arg, struct error *err) {
    const char *node = ((struct job *)arg)->node_id.text;
    return !*node ? ensure_shared(err)
                  : bus_ensure_consumer(STREAM_ASSIGNMENTS, node, SUBJECT(SUBJECT_ASSIGN, node),
                                        SUBJECT(SUBJECT_DELIVER_NODE, node), err);
}

static void on_ensured(void *arg, const struct error *err) {
    AUTO_FREE struct job *job = arg;
    job->done(job->ctx, err);
}

void topology_ensure_node(const char *node_id, done_fn *done, void *ctx) {
    static struct workers *worker;
    worker = worker ?: workers_new(1, 1024);
    workers_run(worker, ensure, on_ensured,
                xmemdup(&(struct job){id_from(node_id), done, ctx}, sizeof(struct job)));
}

void topology_ensure(done_fn *done, void *ctx) {
    topology_ensure_node("", done, ctx);
}
