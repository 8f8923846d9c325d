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
    bool only_head;
    /* With it the request is a POST of this form, and follows no redirect. */
    const char *form;
    /* HOST or HOST:PORT that the operator has named, which the rules do not hold for; or NULL. */
    const char *trusted_host;

    /* The results. The body replaces what the extent's file held. */
    struct extent body;
    long status;
    char challenge[2048], content_digest[80];
    int64_t retry_after_s;
};

/* Follows redirects, and tries again after a passing failure. Any status is a success. -EPROTO if TLS could
 * not be spoken. */
int outside_get(struct fetch *fetch, struct error *err);
