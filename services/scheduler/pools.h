/* The warm pools that have been set, and the plan that tells a node of them. */
#pragma once

#include "commands.h"
#include "node.pb-c.h"

command_fn command_set_pool;

/* For a node of that platform. A pool whose template or snapshot has gone is dropped. The caller frees the
 * result. */
Berth__NodePlan *pools_plan(struct txn *txn, const char *platform);
