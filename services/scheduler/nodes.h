/* The room that sandboxes take on nodes. */
#pragma once

#include "outbox.h"
#include "placement.h"

/* The node that would get the sandbox now. */
int node_choose(struct db *db, struct demand demand, struct id *node_id, struct error *err);
/* Also counts the sandbox against it. Schedulers that race cannot overfill one. */
int node_reserve(struct db *db, struct demand demand, struct id *node_id, struct error *err);
/* Those that wait for room are looked at after the commit. */
void node_release(struct txn *txn, const char *node_id, int64_t memory_mib);

/* Repeats for one that is not would pile up in the stream that all nodes share. */
bool node_is_heard(struct db *db, const char *node_id);
