/*
 * Requests to hosts that a user has named. Each address is held to the gateway's rules: the operator's deny
 * list, and no private address that gateway.allow_private lacks. Only the addresses that passed are dialled.
 */
#pragma once

#include "spool.h"

/* Before the process is confined. */
int outside_prepare(struct error *err);

struct fetch {
    const char *url;
    /* Header lines, or NULL. The second goes only to the URL's own origin. */
    const char *accept, *authorization;
    uint64_t max_size;

    /* The results. The body replaces what the extent's file held. */
    struct extent body;
    long status;
    char challenge[2048];
};

/* Follows redirects, and tries again after a passing failure. Any status is a success. -EPROTO if TLS could
 * not be spoken. */
int outside_get(struct fetch *fetch, struct error *err);
