/*
 * Nodes that are lost, and what becomes of their sandboxes. Silence counts against a node only while another
 * has been heard without a break, so an outage of the schedulers, the database or the bus loses none.
 */
#pragma once

#include "sandboxes.h"

/* A longer pause between two heartbeats is a break. */
int64_t node_break_s(void);

/* Marks the nodes that are lost, and forgets those that the operator has removed. */
void losses_detect(struct txn *txn);
/* Takes one sandbox off a lost node. False if there is none. */
bool losses_attend_to_one(struct txn *txn);
/* For one whose node is lost, and that has room or an open step there. The caller stores it. */
void loss_apply(struct txn *txn, struct sandbox *sandbox);
