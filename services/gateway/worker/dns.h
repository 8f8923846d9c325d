/* DNS messages (RFC 1035), as far as a stub resolver sends them. Pure. libevent's server has no TCP. */
#pragma once

#include "network/host.h"

enum {
    DNS_MESSAGE_MAX = 512,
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
    bool wants_ipv4;
};

/* DNS_OK, the code to answer with, or -1 for what gets no answer. */
int dns_read(const uint8_t *data, size_t size, struct dns_query *out);
/* At most 8 addresses. Returns the size. */
size_t dns_write(const struct dns_query *query, enum dns_code code, const struct address *addresses,
                 size_t count, uint8_t out[DNS_MESSAGE_MAX]);
