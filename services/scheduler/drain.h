/* Empties the nodes that are draining: each sandbox is suspended, and one that was running is woken
 * elsewhere. */
#pragma once

#include "sandboxes.h"

/* False if no sandbox is due to move. */
bool drain_attend_to_one(struct txn *txn);
/* For the operator to see on the sandbox's node. */
void drain_note_obstacle(struct txn *txn, const struct sandbox *sandbox, const struct error *err);
