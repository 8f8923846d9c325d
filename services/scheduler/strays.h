/*
 * A stray is a VM that its sandbox has left behind: on a node that was lost, or for any other reason on one
 * where the record does not expect it. It keeps its room there. When the node is heard the sandbox adopts it,
 * unless a newer generation has been issued. Then it is paused, its disk is stored as a snapshot, the
 * snapshots that were asked for are uploaded, and it is evicted: steps under its own generation, beside
 * whatever the sandbox does.
 */
#pragma once

#include "sandboxes.h"

/* The sandbox gives up its VM, and its snapshots that are only on that node are hidden. */
void stray_leave(struct txn *txn, struct sandbox *sandbox);
/*
 * A node has said that it has a VM which the record does not want. That may be old news, so unless the
 * sandbox is deleted the node is only asked.
 */
void stray_suspect(struct txn *txn, const struct sandbox *sandbox, const char *node_id, uint64_t generation);
/* It has answered that it does. The VM is evicted at once only if it holds no work. The caller stores the
 * sandbox. */
void stray_discover(struct txn *txn, struct sandbox *sandbox, const char *node_id,
                    const Berth__Report *report);
/* Goes on with one whose node is back. False if there is none. */
bool strays_attend_to_one(struct txn *txn);

/* False if that node has no stray of the sandbox. The caller stores the sandbox. */
bool stray_take_report(struct txn *txn, struct sandbox *sandbox, const char *node_id,
                       const Berth__Report *report);
