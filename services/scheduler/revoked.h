/* What follows when an organization's own key is refused, and when it is granted again. berth-credential
 * finds that out. */
#pragma once

#include "base/text.h"
#include "outbox.h"

/* Fails, naming the key, while it is refused. */
int revoked_check(struct db *db, const char *organization_id, struct error *err);
/* Freezes one sandbox of such an organization, or wakes one that was frozen. False if there was none. */
bool revoked_attend_to_one(struct txn *txn);
/* The organizations whose snapshots no node is to keep a copy of. */
void revoked_list(struct db *db, struct strings *ids);
