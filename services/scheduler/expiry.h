/* The end of a sandbox's ttl, or of its lease. */
#pragma once

#include "outbox.h"

/* Acts on one ttl that has run out. False if there was none. */
bool expiry_attend_to_one(struct txn *txn);
/* Deletes one sandbox whose lease has run out. False if there was none. */
bool lease_expire_one(struct txn *txn);
