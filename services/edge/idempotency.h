/* Idempotency-Key: for 24 hours the same request gets the first final answer, and another a conflict. */
#pragma once

#include "call.h"

/* Leaves the first answer in the call if there is one; otherwise the call's seed and key. */
call_db_fn idempotency_claim;
/* Gives that first answer, after comparing a streamed body with the first one. */
void idempotency_replay(void *call);
void idempotency_remember(struct db *db, const struct call *call, const char *answer);

void idempotency_start_expiry(void);
/* On a worker. The next attempt with the call's key starts afresh. */
void idempotency_forget(struct db *db, const struct call *call, void *unused);
