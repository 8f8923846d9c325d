/* Snapshots' keys, from data keys that berth-credential unwraps for a time. These block. */
#pragma once

#include "base/id.h"
#include "crypto/crypto.h"

/* Before any thread starts. */
void keys_start(void);

/* An empty `key_id` is filled in with the organization's current key. */
int snapshot_key(const char *organization_id, struct id *key_id, const char *snapshot_id,
                 struct secret_key *out, struct error *err);
