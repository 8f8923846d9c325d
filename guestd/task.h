/* Serves a stream with work that blocks, and has no answer but its end. */
#pragma once

#include "base/workers.h"
#include "dispatch.h"

/* Runs `work`, then ends the stream with its result, if the caller is still there. It frees `ctx`. */
void task_start(struct stream *stream, struct workers *workers, work_fn *work, void *ctx);
