/* The end of a sandbox's ttl. */
#pragma once

#include "outbox.h"

/* Acts on one ttl that has run out. False if there was none. */
bool expiry_attend_to_one(struct txn *txn);
