/* Suspends every sandbox on a node, and stores the disks of those that have failed, as `berth down` does
 * before it stops the services. */
#pragma once

#include "base/base.h"

/* Blocks until the node has none, or one cannot be suspended. A scheduler must be running. */
int node_vacate(const char *node_id, struct error *err);
