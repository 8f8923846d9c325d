/*
 * Sandboxes that wait for a build of the edge's to pull their image. One keeps its create open, and has no
 * release and no node meanwhile. Every build ends, if only because another edge gives it up.
 */
#pragma once

#include "sandboxes.h"

/* Fails unless the project has that build. */
int pull_check(struct db *db, const char *project_id, const char *build_id, struct error *err);
/* A pull's own sandbox and those that wait for it must not keep each other out of the quota of sandboxes. */
int64_t pull_spare_sandboxes(struct db *db, const char *project_id, const Berth__CreateSandbox *asked);
void pull_await(struct txn *txn, const struct sandbox *sandbox, const Berth__CreateSandbox *asked);

/* Goes on with the create of one whose wait is over. */
bool pulls_resume_one(struct txn *txn);
/* The same, and then the next in another transaction. */
txn_fn pulls_resume;
