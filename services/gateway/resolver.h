/* Queries to the host's name servers, by c-ares on the event loop. A truncated answer is fetched over TCP. */
#pragma once

#include "base/base.h"

/* Debian 12's c-ares lacks the calls that newer ones prefer. */
#define CARES_NO_DEPRECATED
#include <ares.h>

/* Blocks; only at start. */
int resolver_start(struct error *err);

/* For exactly that name: no search domain is tried. `fn` runs once, perhaps at once. */
typedef void resolver_fn(void *ctx, int ares_status, const uint8_t *answer, int size);
void resolver_query(const char *name, int type, resolver_fn *fn, void *ctx);
