/* The master key, which is never in the database. */
#pragma once

#include "crypto/crypto.h"

/* Blocks; only at start. */
int master_key_load(struct error *err);

/* box_wrap() and box_unwrap() under it. */
struct bytes master_wrap(const char *context, struct bytes plain);
bool master_unwrap(const char *context, struct bytes wrapped, struct bytes *plain);
/* What the edge seals values to. It is derived from the master key, so every instance has it. */
const struct seal_key *master_seal_key(void);
