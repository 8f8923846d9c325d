/*
 * VMs take turns to start, first come first served. All at once they would share the cores and each other's
 * caches, so that the first was ready as late as the last; and a host's boots would all time out.
 */
#pragma once

#include "base/loop.h"

enum turn_kind {
    TURN_BOOT,
    TURN_LOAD
};

/* All zeros until it is taken. */
struct turn {
    enum turn_kind kind;
    task_fn *start;
    void *ctx;
    struct watch overdue;
    struct turn *prev, *next, **list;
};

/* `start` may run before this returns. */
void turn_take(struct turn *turn, enum turn_kind kind, task_fn *start, void *ctx);
/* Whether it waits, runs, has ended or was never taken. */
void turn_end(struct turn *turn);
