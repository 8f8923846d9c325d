/* Connects to a host: at an address that the gateway has looked up itself, or through the operator's proxy.
 */
#pragma once

#include "resolve.h"

/* Reads `gateway.upstream_proxy`. Blocks; only at start. */
int dial_prepare(struct error *err);
bool dial_has_proxy(void);

struct dial_order {
    struct host host;
    int port;
    /* Tried first, if the host has it. */
    struct address preferred;
    /* Asked just before each attempt. The address is NULL if only the proxy can look the name up. */
    int (*screen)(void *ctx, const struct address *address, struct error *err);
    /* Runs once, perhaps at once. It takes the socket over. Through the proxy, `peer` is the name's first
     * address or NULL. */
    void (*done)(void *ctx, int fd, const struct address *peer, const struct error *err);
    void *ctx;
};
void dial(const struct dial_order *order);
