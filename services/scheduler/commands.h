/* Takes commands from the bus, and answers each once its operation is committed or it is refused. */
#pragma once

#include "bus.pb-c.h"
#include "outbox.h"

/* Records the operation, or refuses without having changed anything. */
typedef int command_fn(struct txn *txn, const char *organization_id, const Berth__Command *command,
                       Berth__Operation **operation, struct error *err);

int commands_listen(struct error *err);
