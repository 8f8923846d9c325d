/*
 * A stray is the VM that a sandbox had on a node when that was lost. It keeps its room there. When the node
 * is heard again the sandbox adopts it, unless a newer generation has been issued. Then it is paused, its
 * disk is stored as a snapshot, and it is evicted: three steps under its own generation, beside whatever the
 * sandbox does.
 */
#pragma once

#include "sandboxes.h"

/* The sandbox gives up its VM, and its snapshots that are only on that node are hidden. */
void stray_leave(struct txn *txn, struct sandbox *sandbox);
/* Goes on with one whose node is back. False if there is none. */
bool strays_attend_to_one(struct txn *txn);

/* False if that node has no stray of the sandbox. The caller stores the sandbox. */
bool stray_take_report(struct txn *txn, struct sandbox *sandbox, const char *node_id,
                       const Berth__Report *report);
