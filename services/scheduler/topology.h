/* JetStream's streams and consumers. They hold nothing that the database lacks, so they are made on demand.
 */
#pragma once

#include "bus/bus.h"

/* The schedulers' consumers, and their group on other subjects. */
#define SCHEDULER_GROUP "scheduler"

void topology_ensure(done_fn *done, void *ctx);
void topology_ensure_node(const char *node_id, done_fn *done, void *ctx);
