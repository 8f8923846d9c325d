/*
 * A check of the object store against the database. Its items go to nodes one at a time, oldest first, so the
 * data that snapshots share is read once.
 */
#pragma once

#include "node.pb-c.h"
#include "outbox.h"

/* Sends the next item, or one that has had no answer; or ends the check. */
txn_fn store_check_advance;
void store_check_take(struct txn *txn, const char *node_id, const Berth__VerifyEnd *end);
