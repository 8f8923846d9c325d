/* Commands and processes, between JSON and the guest protocol. */
#pragma once

#include "call.h"
#include "guest.pb-c.h"
#include "model/process_id.h"
#include "json/fields.h"

/*
 * A process id is its sandbox's id, so that any edge can find it; the part that the guest knows; and
 * after the first epoch, that epoch in decimal.
 */
struct id process_id_of(const struct call *call, const char *guest_id);
struct id process_guest_id(const struct id *process_id);
uint64_t process_epoch(const struct id *process_id);

#define COMMAND_FIELDS "command cwd env user timeout stdin pty"

/* Borrows from the JSON, and points into itself. Starts out zeroed. */
struct command {
    Berth__Guest__Start start;
    Berth__Guest__Terminal terminal;
    Berth__Environment env;
    struct pairs variables;
};
/* Also gives the call its `process_id`. */
void command_read(const struct fields *fields, struct call *call, struct command *command);
void command_done(struct command *command);

/* `cols` and `rows`, which default to 80 and 24. */
Berth__Guest__Terminal terminal_read(const struct fields *fields);
/* `signal`: a number, or a name with or without "SIG". */
uint32_t signal_read(const struct fields *fields);

#define STATUS_NAME(status) (pb_enum_name(&berth__guest__status__descriptor, status).text)
json_t *process_json(const struct call *call, const Berth__Guest__Process *process);

/* Input on its way to a command, a chunk at a time. */
struct input {
    struct bytes data;
    size_t sent;
    bool close, positioned, finished;
    uint64_t offset;
};
/* Borrows from the input and the call. */
Berth__Guest__Input input_next(struct input *input, const struct call *call);
/* Sends what the call's stream has room for. */
void input_send(struct input *input, struct call *call);
