#include "task.h"

struct task {
    /* NULL once the caller has gone. */
    struct stream *stream;
    work_fn *work;
    void *ctx;
};

static int run(void *arg, struct error *err) {
    struct task *task = arg;
    return task->work(task->ctx, err);
}

static void on_done(void *arg, const struct error *err) {
    AUTO_FREE struct task *task = arg;
    free(task->ctx);
    if (task->stream)
        respond_end(task->stream, err);
}

static void on_message(void *task, const void *data, size_t size) {
}

static void on_closed(void *task, const struct error *err) {
    ((struct task *)task)->stream = NULL;
}

void task_start(struct stream *stream, struct workers *workers, work_fn *work, void *ctx) {
    static const struct stream_handler HANDLER = {.message = on_message, .closed = on_closed};
    struct task *task = NEW(struct task);
    *task = (struct task){stream, work, ctx};
    stream_set_handler(stream, &HANDLER, task);
    workers_run(workers, run, on_done, task);
}
