/* What becomes of a command. Every copy of one gets the same answer. */
#pragma once

#include "bus.pb-c.h"
#include "outbox.h"

/* Records the operation, or refuses without having changed anything. */
typedef int command_fn(struct txn *txn, const char *organization_id, const Berth__Command *command,
                       Berth__Operation **operation, struct error *err);

/* What must hold before it goes to the database. NULL is one that could not be read. */
int command_check_envelope(const Berth__Command *command, struct error *err);
/* A refusal is recorded too. */
command_fn command_decide;
