/* The update command, and the operations that tell a node of a new policy. */
#pragma once

#include "commands.h"
#include "sandboxes.h"

int sandbox_update(struct txn *txn, struct sandbox *sandbox, const Berth__Command *command,
                   Berth__Operation **operation, struct error *err);
