/* The process's one event loop. Only loop_post() may be called from another thread. */
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/event_struct.h>

#include "base/base.h"

DEFINE_CLEANUP(struct evbuffer, evbuffer_free)
#define AUTO_BUFFER AUTO(evbuffer_free_at)

typedef void task_fn(void *ctx);
/* The end of asynchronous work; `err` is NULL on success and lasts only for the call. */
typedef void done_fn(void *ctx, const struct error *err);

/* Made on first use, which must come before any thread is started. */
struct event_base *loop_base(void);
void loop_run(void);
void loop_stop(void);

/* Runs `fn` on the loop, soon and in order. Whoever posts bounds how much it has outstanding. */
void loop_post(task_fn *fn, void *ctx);

/*
 * Calls `fn` for a timer, a descriptor or a signal. It is embedded in its owner, starts out
 * zeroed, may be stopped at any time, and must be stopped before its memory goes.
 */
struct watch {
    struct event event;
    task_fn *fn;
    void *ctx;
};
/* Each of these replaces whatever the watch was doing. */
void watch_after(struct watch *watch, int64_t ms, task_fn *fn, void *ctx);
void watch_every(struct watch *watch, int64_t ms, task_fn *fn, void *ctx);
/* `events` are libevent's: EV_READ, EV_WRITE, EV_ET. It fires until stopped. */
void watch_fd(struct watch *watch, int fd, short events, task_fn *fn, void *ctx);
void watch_signal(struct watch *watch, int number, task_fn *fn, void *ctx);
void watch_stop(struct watch *watch);
bool watch_active(const struct watch *watch);
