/* IP addresses and ranges. Pure. */
#pragma once

#include <netinet/in.h>

#include "base/base.h"

/* IPv4 is held as ::ffff:A.B.C.D, so that both notations are one value. */
struct address {
    uint8_t bytes[16];
};
#define ADDRESS_V4_AT 12

struct address address_from_v4(const void *four_bytes);
bool address_is_v4(struct address address);
bool address_equal(struct address a, struct address b);
/* Dotted decimal, or IPv6 without brackets. */
bool address_parse(const char *text, struct address *out);
struct address_text {
    char text[INET6_ADDRSTRLEN];
};
struct address_text address_format(struct address address);

/* False for private, loopback, link-local, multicast and reserved ranges, and for those that tunnel to IPv4.
 */
bool address_is_public(struct address address);

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};
union socket_address address_with_port(struct address address, int port);

struct cidr {
    struct address base;
    /* Of all 128. */
    unsigned bits;
};
/* "ADDRESS/BITS", or an address alone. */
bool cidr_parse(const char *text, struct cidr *out);
/* A range holds addresses of its own family only. */
bool cidr_contains(struct cidr cidr, struct address address);
