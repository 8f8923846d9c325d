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

#define COMMAND(ACTION, member, value)                                                                       \
    (&(Berth__Command){.base = PROTOBUF_C_MESSAGE_INIT(&berth__command__descriptor),                         \
                       .action_case = BERTH__COMMAND__ACTION_##ACTION,                                       \
                       .member = (value)})

/*
 * Fills in all but the action. Once the operation has succeeded it calls `then`; or without one answers 202,
 * at once or as `Prefer: wait` asks.
 */
void command_submit(struct call *call, Berth__Command *command, call_fn *then);
/* The same, unless `err`, which is that of reading the body, or a check of the command fails the call. */
void command_submit_checked(struct call *call, Berth__Command *command, call_fn *then, struct error *err);
/* Publishes one that has its id and deadline, in the call's name, and waits for nothing. */
void command_send(const struct call *call, Berth__Command *command);

json_t *operation_json(const Berth__Operation *operation);

/* GET of an operation, which takes `Prefer: wait` too. */
call_fn serve_operation;
