/*
 * Data keys: one current key per organization, kept in the database under the master key or under the
 * organization's own. Unwrapped ones are never kept, so that its holder has a say in every use.
 */
#pragma once

#include "base/id.h"
#include "crypto/crypto.h"
#include "db/db.h"

struct data_key {
    struct id id;
    struct secret_key secret;
};
#define AUTO_DATA_KEY AUTO(data_key_wipe) struct data_key
void data_key_wipe(struct data_key *key);

/* In a transaction. An empty `key_id` is the current one, which is made if there is none. */
int data_key_unwrap(struct db *db, const char *organization_id, const char *key_id, struct data_key *out,
                    struct error *err);

/* Wraps all of them anew under "PROVIDER:KEY", or "" for the master key, or with NULL the same one. All or
 * none. */
int data_keys_rewrap(struct db *db, const char *organization_id, const char *wrapper, struct error *err);
/* Tries the organization's key whose check is most overdue, and records whether it is refused. False if none
 * is due. */
bool data_keys_check_one(struct db *db);
