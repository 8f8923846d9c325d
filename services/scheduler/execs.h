/*
 * Commands that the bus asks a sandbox to run. One is sent to the node again and again until its result is
 * here, which is safe for as long as the guest remembers it: within the epoch in which it started.
 */
#pragma once

#include "operations.h"

/* As operation_submit(), behind a wake if the sandbox needs one. */
int exec_submit(struct txn *txn, struct sandbox *sandbox, struct op op, Berth__Operation **out,
                struct error *err);
void exec_take_end(struct txn *txn, struct sandbox *sandbox, const Berth__ExecEnd *end);

/* After a change of the sandbox: fails those that have lost their process, and sends the others if it runs.
 */
void execs_review(struct txn *txn, struct sandbox *sandbox);
/* Does that for one that has had no answer for a while. False if there is none. */
bool execs_chase_one(struct txn *txn);
