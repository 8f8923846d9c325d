/* Tells a guest's connections to the outside from those that have both their ends in it. */
#pragma once

#include <linux/inet_diag.h>

#include "base/base.h"

/* A TCP socket over IPv4, also one of the IPv6 family. Addresses and ports are in network order. */
struct tcp_socket {
    struct endpoint {
        uint32_t address;
        uint16_t port;
    } local, remote;
    bool leads_outside;

    /* How to find it again. */
    uint8_t family, state;
    unsigned namespace;
    struct inet_diag_sockid id;
};

/*
 * Sets `leads_outside`, and reorders both lists. They cover all network namespaces: `own` has the addresses
 * of the interfaces. A connection to another address is inside too if some socket has this one as its
 * remote end, as when a container's address is translated.
 */
void outside_mark(struct tcp_socket *sockets, size_t count, uint32_t *own, size_t own_count);
