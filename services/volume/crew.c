#include "crew.h"

#include <pthread.h>

#include "base/workers.h"
#include "settings/settings.h"
#include "store.h"

/* A helper may start after the work is over, so each one counts as a user of this. */
struct task {
    item_fn *fn;
    void *ctx;
    const atomic_bool *cancelled;
    pthread_mutex_t lock;
    pthread_cond_t idle;
    size_t next, count, busy;
    struct error err;
    atomic_size_t users;
};

static struct workers *helpers;

void crew_hire(size_t transfers_at_once) {
    size_t count = transfers_at_once * setting_int("volume.threads");
    helpers = workers_new(count, count);
}

static void take_items(struct task *task) {
    AUTO_FREE uint8_t *scratch = checked(malloc(SCRATCH_SIZE));
    pthread_mutex_lock(&task->lock);
    while (task->next < task->count && task->err.code == 0) {
        size_t index = task->next++;
        task->busy++;
        pthread_mutex_unlock(&task->lock);
        struct error err;
        int r = store_check_wanted(&err) ?: task->fn(task->ctx, index, scratch, &err);
        pthread_mutex_lock(&task->lock);
        if (r < 0 && task->err.code == 0)
            task->err = err;
        task->busy--;
    }
    pthread_cond_broadcast(&task->idle);
    pthread_mutex_unlock(&task->lock);
}

static int help(void *task, struct error *err) {
    store_heed(((struct task *)task)->cancelled);
    take_items(task);
    store_heed(NULL);
    return 0;
}

static void let_go(void *task, const struct error *err) {
    if (--((struct task *)task)->users == 0)
        free(task);
}

int crew_run(size_t count, item_fn *fn, void *ctx, struct error *err) {
    size_t threads = helpers ? MAX(MIN((size_t)setting_int("volume.threads"), count), 1) : 1;
    struct task *task = NEW(struct task);
    *task = (struct task){fn,
                          ctx,
                          store_heeded(),
                          PTHREAD_MUTEX_INITIALIZER,
                          PTHREAD_COND_INITIALIZER,
                          .count = count,
                          .users = threads};
    for (size_t i = 1; i < threads; i++)
        workers_run(helpers, help, let_go, task);
    take_items(task);
    pthread_mutex_lock(&task->lock);
    while (task->busy > 0)
        pthread_cond_wait(&task->idle, &task->lock);
    int r = task->err.code < 0 ? (*err = task->err).code : 0;
    pthread_mutex_unlock(&task->lock);
    let_go(task, NULL);
    return r;
}
