/* What reaches the node over the bus: assignments, callers' packets, and questions. */
#pragma once

#include "base/base.h"

int dispatch_listen(struct error *err);
/* The node has taken one of the sandbox's images away. */
void dispatch_note_pruned(const char *sandbox_id);
