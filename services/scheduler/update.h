/* The update command. */
#pragma once

#include "commands.h"
#include "sandboxes.h"

int sandbox_update(struct txn *txn, struct sandbox *sandbox, const Berth__Command *command,
                   Berth__Operation **operation, struct error *err);
