/*
 * A fork. The parent's node takes a full snapshot, each child is created from it with an operation of
 * its own, and the fork ends when the last of those has. A parent that is in the object store stays
 * there, and its children start from that snapshot.
 */
#pragma once

#include "outbox.h"

/* Takes the fork's id, and ends it if its children are done. In a transaction that holds no child's lock. */
txn_fn fork_settle;
