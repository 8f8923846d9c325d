#include "network/address.h"

#include <arpa/inet.h>

#include "base/text.h"

static const struct address MAPPED = {{[10] = 0xff, 0xff}};

struct address address_from_v4(const void *four_bytes) {
    struct address address = MAPPED;
    memcpy(address.bytes + ADDRESS_V4_AT, four_bytes, 4);
    return address;
}

bool address_is_v4(struct address address) {
    return memcmp(address.bytes, MAPPED.bytes, ADDRESS_V4_AT) == 0;
}

bool address_equal(struct address a, struct address b) {
    return memcmp(a.bytes, b.bytes, sizeof a.bytes) == 0;
}

bool address_parse(const char *text, struct address *out) {
    *out = MAPPED;
    return inet_pton(AF_INET, text, out->bytes + ADDRESS_V4_AT) == 1 ||
           inet_pton(AF_INET6, text, out->bytes) == 1;
}

struct address_text address_format(struct address address) {
    struct address_text out;
    bool v4 = address_is_v4(address);
    (void)inet_ntop(v4 ? AF_INET : AF_INET6, address.bytes + (v4 ? ADDRESS_V4_AT : 0), out.text,
                    sizeof out.text);
    return out;
}

bool address_is_public(struct address address) {
#define V4(a, b, c, d, bits) {{{[10] = 0xff, 0xff, a, b, c, d}}, 96 + (bits)}
    /* The ranges for documentation count as public: nothing real lives there. */
    static const struct cidr CLOSED[] = {
        V4(0, 0, 0, 0, 8),
        V4(10, 0, 0, 0, 8),
        V4(100, 64, 0, 0, 10),
        V4(127, 0, 0, 0, 8),
        /* Azure serves a host's own configuration here. */
        V4(168, 63, 129, 16, 32),
        V4(169, 254, 0, 0, 16),
        V4(172, 16, 0, 0, 12),
        V4(192, 0, 0, 0, 24),
        V4(192, 88, 99, 0, 24),
        V4(192, 168, 0, 0, 16),
        V4(198, 18, 0, 0, 15),
        V4(224, 0, 0, 0, 3),
        /* Teredo with the other protocols' assignments, and 6to4. */
        {{{0x20, 0x01}}, 23},
        {{{0x20, 0x02}}, 16},
    };
    for (size_t i = 0; i < COUNT(CLOSED); i++)
        if (cidr_contains(CLOSED[i], address))
            return false;
    return address_is_v4(address) || cidr_contains((struct cidr){{{0x20}}, 3}, address);
}

union socket_address address_with_port(struct address address, int port) {
    union socket_address out = {.v6 = {.sin6_port = htons(port)}};
    out.any.sa_family = address_is_v4(address) ? AF_INET : AF_INET6;
    if (address_is_v4(address))
        memcpy(&out.v4.sin_addr, address.bytes + ADDRESS_V4_AT, 4);
    else
        memcpy(&out.v6.sin6_addr, address.bytes, sizeof address.bytes);
    return out;
}

bool cidr_parse(const char *text, struct cidr *out) {
    struct address_text base = {0};
    size_t length = strcspn(text, "/");
    if (length >= sizeof base.text)
        return false;
    memcpy(base.text, text, length);
    int64_t most = strchr(base.text, ':') ? 128 : 32, bits = most;
    if (!address_parse(base.text, &out->base) ||
        (text[length] && !text_to_int(text + length + 1, 0, most, &bits)))
        return false;
    out->bits = 128 - most + bits;
    return true;
}

bool cidr_contains(struct cidr cidr, struct address address) {
    unsigned whole = cidr.bits / 8, rest = cidr.bits % 8;
    return address_is_v4(cidr.base) == address_is_v4(address) &&
           memcmp(cidr.base.bytes, address.bytes, whole) == 0 &&
           (rest == 0 || (cidr.base.bytes[whole] ^ address.bytes[whole]) >> (8 - rest) == 0);
}
