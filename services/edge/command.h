/* Lifecycle calls: the edge publishes a command as any client of the bus would, and waits for the scheduler.
 */
#pragma once

#include "bus.pb-c.h"
#include "call.h"

/* Fails with -EAGAIN until a scheduler has made its key. */
void command_load_key(struct db *db);
int command_listen(struct error *err);

/* The caller frees *sealed. */
int command_seal_env(const struct call *call, const Berth__Environment *env, struct bytes *sealed,
                     struct error *err);

/* Fills in all but the action. Answers 202 once the command is accepted, or as `Prefer: wait` asks. */
void command_submit(struct call *call, Berth__Command *command);

/* GET of an operation, which takes `Prefer: wait` too. */
call_fn serve_operation;
