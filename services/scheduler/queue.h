/*
 * Sandboxes that wait for room. One keeps its operation open and has no node meanwhile. When room comes free
 * it goes to the organization that uses the least memory, and there to the sandbox that has waited longest
 * and fits.
 */
#pragma once

#include "placement.h"
#include "snapshots.h"

enum {
    QUEUE_MUST_WAIT = 1
};

struct wish {
    const char *organization_id;
    struct demand demand;
    /* How long it may wait. */
    uint64_t queue_ms;
    /* It only moves, or runs to be stopped, so the quota does not apply. */
    bool moves;
};

/* Reserves room within the quota and sets `node_id`; or returns QUEUE_MUST_WAIT; or refuses. */
int queue_find_room(struct txn *txn, const struct wish *wish, struct id *node_id, struct error *err);
/* After QUEUE_MUST_WAIT. `snapshot` may be NULL. */
void queue_join(struct txn *txn, struct sandbox *sandbox, const struct wish *wish,
                const struct snapshot *snapshot, bool boot);
/* Whether it was waiting. */
bool queue_leave(struct txn *txn, const struct sandbox *sandbox);

/* Starts one that now fits, and goes on in another transaction. */
txn_fn queue_admit;
bool queue_expire_one(struct txn *txn);
