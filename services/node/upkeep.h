/*
 * What a sandbox's policy has the node do between assignments: take rolling snapshots, one at a time
 * on the whole node, and tell the scheduler when the sandbox is idle or due a durable snapshot.
 */
#pragma once

#include "sandbox.h"

/* It has a new VM, or a new node agent: every interval starts now. */
void upkeep_restart(struct sandbox *sandbox);
/* Sets its timer. It must be doing nothing. */
void upkeep_plan(struct sandbox *sandbox);

bool upkeep_is_idle(const struct sandbox *sandbox);
/* The durable snapshot that it wished for is stored. */
void upkeep_note_durable(struct sandbox *sandbox);
