#include "base/loop.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <utlist.h>

struct post {
    task_fn *fn;
    void *ctx;
    struct post *prev, *next;
};

static struct event_base *base;
static struct {
    pthread_mutex_t lock;
    struct post *queue;
    int wake_fd;
    struct watch watch;
} mailbox = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void run_posts(void *ctx) {
    eventfd_t ignored;
    (void)eventfd_read(mailbox.wake_fd, &ignored);
    pthread_mutex_lock(&mailbox.lock);
    struct post *queue = TAKE(mailbox.queue), *post, *next;
    pthread_mutex_unlock(&mailbox.lock);
    DL_FOREACH_SAFE (queue, post, next) {
        post->fn(post->ctx);
        free(post);
    }
}

struct event_base *loop_base(void) {
    if (!base) {
        base = checked(event_base_new());
        if ((mailbox.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
            abort();
        watch_fd(&mailbox.watch, mailbox.wake_fd, EV_READ, run_posts, NULL);
    }
    return base;
}

void loop_run(void) {
    (void)event_base_dispatch(loop_base());
}

void loop_stop(void) {
    (void)event_base_loopexit(loop_base(), NULL);
}

void loop_post(task_fn *fn, void *ctx) {
    (void)loop_base();
    struct post *post = NEW(struct post);
    *post = (struct post){.fn = fn, .ctx = ctx};
    pthread_mutex_lock(&mailbox.lock);
    bool was_empty = !mailbox.queue;
    DL_APPEND(mailbox.queue, post);
    pthread_mutex_unlock(&mailbox.lock);
    if (was_empty)
        (void)eventfd_write(mailbox.wake_fd, 1);
}

static void fire(evutil_socket_t fd, short events, void *arg) {
    struct watch *watch = arg;
    watch->fn(watch->ctx);
}

static void start(struct watch *watch, int fd, int events, int64_t ms, task_fn *fn, void *ctx) {
    watch_stop(watch);
    watch->fn = fn;
    watch->ctx = ctx;
    struct timeval delay = {.tv_sec = ms / 1000, .tv_usec = ms % 1000 * 1000};
    (void)event_assign(&watch->event, loop_base(), fd, (short)events, fire, watch);
    (void)event_add(&watch->event, fd < 0 ? &delay : NULL);
}

void watch_after(struct watch *watch, int64_t ms, task_fn *fn, void *ctx) {
    start(watch, -1, 0, MAX(ms, 0), fn, ctx);
}

void watch_every(struct watch *watch, int64_t ms, task_fn *fn, void *ctx) {
    start(watch, -1, EV_PERSIST, ms, fn, ctx);
}

void watch_fd(struct watch *watch, int fd, short events, task_fn *fn, void *ctx) {
    start(watch, fd, events | EV_PERSIST, 0, fn, ctx);
}

void watch_signal(struct watch *watch, int number, task_fn *fn, void *ctx) {
    start(watch, number, EV_SIGNAL | EV_PERSIST, 0, fn, ctx);
}

void watch_stop(struct watch *watch) {
    if (watch->fn)
        (void)event_del(&watch->event);
}

bool watch_active(const struct watch *watch) {
    return watch->fn && event_pending(&watch->event, EV_READ | EV_WRITE | EV_SIGNAL | EV_TIMEOUT, NULL);
}
