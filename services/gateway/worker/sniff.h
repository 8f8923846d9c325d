/* What a client speaks, by its first bytes. */
#pragma once

#include "network/host.h"

enum sniffed {
    SNIFFED_TOO_LITTLE,
    SNIFFED_TLS,
    SNIFFED_HTTP1,
    SNIFFED_HTTP2,
    /* Also TLS that is malformed. */
    SNIFFED_OTHER,
};

/* Of a ClientHello. */
struct hello {
    /* The text is empty if it has no SNI. */
    struct host host;
    /* SPEAKS_HTTP1 and SPEAKS_HTTP2, as it offers them. */
    unsigned speaks;
    bool offers_other;
};

enum sniffed sniff(const uint8_t *data, size_t size, struct hello *hello);
