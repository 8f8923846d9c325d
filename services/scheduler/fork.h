/*
 * A fork. The parent's node takes a full snapshot, each child is created from it with an operation of
 * its own, and the fork ends when the last of those has. A parent that is in the object store stays
 * there, and its children start from that snapshot.
 *
 * If a child must wait for room, the fork goes on beside the parent's later operations. The node keeps the
 * snapshot for it, whatever becomes of the parent.
 */
#pragma once

#include "outbox.h"

/* Takes the fork's id, and ends it if its children are done. In a transaction that holds no child's lock. */
txn_fn fork_settle;
/* Has that done for one whose settling may have been lost. False if none is due. */
bool forks_chase_one(struct txn *txn);
