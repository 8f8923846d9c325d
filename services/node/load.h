/* The work of giving a sandbox a new VM: a create, a wake, a start, a rollback, a fork's child or a recovery.
 */
#pragma once

#include "work.h"

/* Sets the stages for the assignment's Load. */
void load_plan(struct work *work);
