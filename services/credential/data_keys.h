/* Data keys: one current key per organization, kept in the database under the master key. */
#pragma once

#include "base/id.h"
#include "crypto/crypto.h"
#include "db/db.h"

struct data_key {
    struct id id;
    struct secret_key secret;
};

/* An empty `key_id` is the current one, which is made if there is none. */
int data_key_unwrap(struct db *db, const char *organization_id, const char *key_id, struct data_key *out,
                    struct error *err);
