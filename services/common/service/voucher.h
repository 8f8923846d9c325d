/* How an edge shows a scheduler that a command is its own. Their key is in the database. */
#pragma once

#include "bus.pb-c.h"
#include "crypto/crypto.h"

static inline struct sha256 voucher_for(const struct sha256 *key, const Berth__Command *command) {
    return hmac_sha256(key, sizeof *key, command->id, strlen(command->id));
}
