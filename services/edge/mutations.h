/* The audit log of requests that ask for a change. It has no body or query, which may hold secrets. */
#pragma once

#include "call.h"

/* On a worker, before the call acts. */
void mutation_begin(struct db *db, struct call *call);
/* Its result is written a moment later, with others. A call that has no row is passed over. */
void mutation_end(const struct call *call);
task_fn mutations_flush;

call_fn serve_mutations;
