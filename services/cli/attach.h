/*
 * Makes a command in a sandbox behave as a local one: its output, its stdin, its signals and its
 * terminal. Output and input both go by offset, so a restart of the server loses and repeats nothing.
 */
#pragma once

#include "client/client.h"

/* From now on, signals that would end this process are kept for the command. */
void attach_catch_signals(void);
/* Undoes that. A signal that came meanwhile takes its effect now. */
void attach_release_signals(void);

/* Starts the command and follows it to its end. Returns its exit code. */
int attach_run(const struct id *sandbox_id, const json_t *command, struct error *err);

/* {cols, rows} of this process's terminal, or 80 by 24. */
json_t *terminal_size(void);
