/* DNS messages (RFC 1035), as far as a stub resolver sends them. Pure. libevent's server has no TCP. */
#pragma once

#include "base/loop.h"
#include "network/dns.h"
#include "network/host.h"

enum {
    DNS_DATAGRAM_MAX = 512,
    DNS_QUESTION_MAX = 12 + 255 + 4,
};

enum dns_code {
    DNS_OK,
    DNS_MALFORMED,
    DNS_FAILED,
    DNS_NO_SUCH_NAME,
    DNS_UNSUPPORTED,
    DNS_REFUSED
};

struct dns_query {
    /* The header and the question, which an answer repeats. */
    uint8_t start[DNS_QUESTION_MAX];
    size_t start_size;
    struct host host;
    /* Any number; see enum dns_type. */
    unsigned type;
};

/* DNS_OK, the code to answer with, or -1 for what gets no answer. */
int dns_read(const uint8_t *data, size_t size, struct dns_query *out);
/*
 * Adds the answer to `out`. Each record is the RDATA of one of the query's type. An answer over `size_max`
 * goes without its records and says that it is truncated, upon which a client asks again over TCP.
 */
void dns_write(const struct dns_query *query, enum dns_code code, const struct bytes *records, size_t count,
               size_t size_max, struct evbuffer *out);
