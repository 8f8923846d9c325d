/* The key that environments are sealed to. All schedulers share it, through the database. */
#pragma once

#include "crypto/crypto.h"
#include "db/db.h"

/* Makes it if there is none. It must have succeeded before anything else runs. */
void keys_load(struct db *db);
const struct seal_key *scheduler_key(void);
