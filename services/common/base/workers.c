#include "base/workers.h"

#include <pthread.h>
#include <signal.h>
#include <utlist.h>

struct job {
    work_fn *work;
    done_fn *done;
    void *ctx;
    int result;
    struct error err;
    struct job *prev, *next;
};

struct workers {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct job *queue;
    size_t waiting, max_waiting, threads, max_threads, idle;
};

struct workers *workers_new(size_t max_threads, size_t max_waiting) {
    (void)loop_base();
    struct workers *workers = NEW(struct workers);
    *workers = (struct workers){.lock = PTHREAD_MUTEX_INITIALIZER,
                                .wake = PTHREAD_COND_INITIALIZER,
                                .max_threads = max_threads,
                                .max_waiting = max_waiting};
    return workers;
}

static void finish(void *arg) {
    AUTO_FREE struct job *job = arg;
    job->done(job->ctx, job->result < 0 ? &job->err : NULL);
}

static void *serve(void *arg) {
    struct workers *workers = arg;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    for (struct job *job = NULL;;) {
        pthread_mutex_lock(&workers->lock);
        /* Idle before the loop hears of the last job, so that its next one starts no new thread. */
        workers->idle++;
        if (job) {
            pthread_mutex_unlock(&workers->lock);
            loop_post(finish, job);
            pthread_mutex_lock(&workers->lock);
        }
        while (!workers->queue)
            pthread_cond_wait(&workers->wake, &workers->lock);
        workers->idle--;
        workers->waiting--;
        job = workers->queue;
        DL_DELETE(workers->queue, job);
        pthread_mutex_unlock(&workers->lock);
        job->result = job->work(job->ctx, &job->err);
    }
    return NULL;
}

void workers_run(struct workers *workers, work_fn *work, done_fn *done, void *ctx) {
    struct job *job = NEW(struct job);
    *job = (struct job){.work = work, .done = done, .ctx = ctx};

    pthread_mutex_lock(&workers->lock);
    pthread_t thread;
    if (workers->waiting >= workers->idle && workers->threads < workers->max_threads &&
        pthread_create(&thread, NULL, serve, workers) == 0) {
        pthread_detach(thread);
        workers->threads++;
    }
    bool accepted = workers->threads > 0 && workers->waiting < workers->max_waiting;
    if (accepted) {
        workers->waiting++;
        DL_APPEND(workers->queue, job);
    }
    pthread_mutex_unlock(&workers->lock);

    if (accepted) {
        pthread_cond_signal(&workers->wake);
        return;
    }
    job->result = error_set(&job->err, -EAGAIN, "too much work is waiting");
    loop_post(finish, job);
}
