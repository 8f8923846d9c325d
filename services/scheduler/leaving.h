/*
 * The operations after which a sandbox no longer depends on its node: suspend, stop, and storing the disk of
 * one that has failed. Their steps, in order:
 *
 *   load     only to stop one that is suspended, whose processes must run to take a signal
 *   upload   one for each snapshot that is only on the node and must not stay behind; the sandbox serves
 * meanwhile save     takes the last snapshot and uploads it; the VM stays frozen evict    once that snapshot
 * is committed here. One that has failed stays, for its rolling snapshots
 */
#pragma once

#include "outbox.h"

/* Begins to store the disk of one sandbox that has failed. False if none is due. */
bool failed_store_one(struct txn *txn);
