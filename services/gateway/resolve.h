/* Names to addresses, by DNS alone. */
#pragma once

#include "network/host.h"

enum {
    ADDRESSES_MAX = 16
};

struct addresses {
    struct address items[ADDRESSES_MAX];
    size_t count;
};

/* IPv6 only if the name has no IPv4. `err` is ERR_NOT_FOUND if it has neither. Runs once, perhaps at once. */
typedef void resolved_fn(void *ctx, const struct addresses *addresses, const struct error *err);
void resolve(const struct host *host, resolved_fn *fn, void *ctx);
