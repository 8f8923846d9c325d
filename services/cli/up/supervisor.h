/* Starts a stack's programs in stages, restarts those that die, and stops them in reverse. */
#pragma once

#include "base/loop.h"
#include "launch.h"

enum child_state {
    CHILD_STOPPED,
    CHILD_STARTING,
    CHILD_RUNNING,
    CHILD_RESTARTING,
    CHILD_STOPPING
};

struct child {
    const char *name;
    struct launch launch;
    /* It starts when all of the stage before are ready. */
    int stage;
    /* For a program that does not say when it is ready. */
    bool (*is_ready)(const struct stack *stack, pid_t pid);
    /* 0 is SIGTERM. */
    int stop_signal;

    pid_t pid;
    enum child_state state;
    int restarts;
    int64_t started_at, backoff_ms;
    struct watch timer;
};

struct supervision {
    const struct stack *stack;
    const char *url;
    struct child *children;
    size_t child_count;
    /* Runs, and may block, before each stage after the first. */
    int (*before_stage)(const struct supervision *supervision, struct error *err);
    /* Runs once all are ready, before anyone is told so. It can still fail the start. */
    int (*before_ready)(const struct supervision *supervision, struct error *err);
    void (*on_ready)(const struct supervision *supervision);
};

/* Returns when all have stopped: after SIGTERM, SIGINT or SIGHUP, or with the reason why they could not
 * start. */
int supervise(struct supervision *supervision, struct error *err);
