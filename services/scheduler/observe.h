/* What the scheduler tells its log and its metrics, once a transaction has committed. */
#pragma once

#include "bus.pb-c.h"
#include "service/monitor.h"

/* `command` and `operation` may be NULL. */
void observe_answer(const Berth__Command *command, const Berth__Operation *operation,
                    const struct error *refusal, int64_t arrived_at);
void observe_end(const Berth__Operation *operation);
probe_fn observe_cluster;
