/* Nodes: their heartbeats, their inventories, and the room that sandboxes take on them. */
#pragma once

#include "base/id.h"
#include "db/db.h"
#include "placement.h"

int nodes_listen(struct error *err);

/* Chooses a node and counts the sandbox against it. Schedulers that race cannot overfill one. */
int node_reserve(struct db *db, struct demand demand, struct id *node_id, struct error *err);
