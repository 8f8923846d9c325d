/* Organizations' quotas. Triggers count what each uses; schemas/migrations/0008_cluster.sql has them. */
#pragma once

#include "db/db.h"

/* What an operation is about to take. */
struct claim {
    int64_t sandboxes, memory_mib;
    /* It leads to more being stored, by an amount that cannot be known. */
    bool stores;
    /* How far it may go past the quota of sandboxes. */
    int64_t spare_sandboxes;
};

/* No other claim of the organization's passes until this transaction ends. It comes before any node's lock.
 */
int quota_claim(struct db *db, const char *organization_id, struct claim claim, struct error *err);
void quota_lock(struct db *db, const char *organization_id);
/* It must be the last thing that its transaction does, since writers wait for it. */
void quotas_fold(struct db *db);
