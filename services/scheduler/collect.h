/*
 * Removes from the object store what no snapshot needs. Only a deleted row ever names something to
 * remove: the store is never listed, so nothing that the database does not know can be taken. A row
 * joins `needs` only by copying from one that is held at that moment, so what nothing needs stays so.
 */
#pragma once

#include "outbox.h"

void collect_start(void);
/* Takes the id of a node that is heard again, and may have finished uploads that were given up. */
txn_fn collect_after_absence;
/* Something has stopped needing these snapshots, an SQL array of ids. Otherwise each is looked at hourly. */
void collect_review(struct txn *txn, const char *ids);
