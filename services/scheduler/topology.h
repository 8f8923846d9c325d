/* JetStream's streams and consumers. They hold nothing that the database lacks, so they are made on demand.
 */
#pragma once

#include "bus/bus.h"

/* The schedulers' consumers, and their group on other subjects. */
#define SCHEDULER_GROUP "scheduler"

/* Makes the shared ones, now and from time to time. The service is ready once they exist. */
task_fn topology_check;
/* Keeps trying until that node has its consumer. */
void topology_add_node(const char *node_id);
