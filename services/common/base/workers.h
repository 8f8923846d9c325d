/* A bounded pool of threads for work that blocks. Pools last as long as the process. */
#pragma once

#include "base/loop.h"

struct workers;

/* Runs on a worker, and may touch only what the loop leaves alone until `done`. */
typedef int work_fn(void *ctx, struct error *err);

/* Threads start as they are needed. */
struct workers *workers_new(size_t max_threads, size_t max_waiting);

/* `done` runs on the loop, later and exactly once; with -EAGAIN if too much work was waiting. */
void workers_run(struct workers *workers, work_fn *work, done_fn *done, void *ctx);
