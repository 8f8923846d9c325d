#include "dns.h"

enum {
    HEADER_SIZE = 12,
    IS_ANSWER = 0x80,
    OPCODE = 0x78,
    WANTS_RECURSION = 0x01,
    HAS_RECURSION = 0x80,
    LABEL_MAX = 63,
    TYPE_A = 1,
    CLASS_IN = 1,
    TTL_S = 30,
};

static unsigned read_16(const uint8_t *at) {
    return at[0] << 8 | at[1];
}

int dns_read(const uint8_t *data, size_t size, struct dns_query *out) {
    if (size < HEADER_SIZE || data[2] & IS_ANSWER)
        return -1;
    *out = (struct dns_query){.start_size = HEADER_SIZE};
    memcpy(out->start, data, MIN(size, sizeof out->start));
    if (data[2] & OPCODE)
        return DNS_UNSUPPORTED;
    size = MIN(size, sizeof out->start);
    char name[DNS_QUESTION_MAX];
    size_t at = HEADER_SIZE, length = 0;
    bool has_dot = false;
    for (; at < size && data[at]; at += data[at] + 1) {
        if (data[at] > LABEL_MAX || data[at] >= size - at)
            return DNS_MALFORMED;
        has_dot |= memchr(data + at + 1, '.', data[at]) != NULL;
        memcpy(name + length, data + at + 1, data[at]);
        length += data[at];
        name[length++] = '.';
    }
    if (read_16(data + 4) != 1 || at + 5 > size)
        return DNS_MALFORMED;
    out->start_size = at + 5;
    out->wants_ipv4 = read_16(data + at + 1) == TYPE_A;
    bool is_name = !has_dot && host_parse(name, length, &out->host) && !out->host.is_address;
    return is_name && read_16(data + at + 3) == CLASS_IN ? DNS_OK : DNS_REFUSED;
}

size_t dns_write(const struct dns_query *query, enum dns_code code, const struct address *addresses,
                 size_t count, uint8_t out[DNS_MESSAGE_MAX]) {
    /* Its name is a pointer to the question's. */
    static const uint8_t RECORD[] = {0xc0, HEADER_SIZE, 0, TYPE_A, 0, CLASS_IN, 0, 0, 0, TTL_S, 0, 4};
    assert(query->start_size + count * (sizeof RECORD + 4) <= DNS_MESSAGE_MAX);
    uint8_t *end = mempcpy(out, query->start, query->start_size);
    out[2] = IS_ANSWER | (out[2] & (OPCODE | WANTS_RECURSION));
    out[3] = HAS_RECURSION | code;
    memset(out + 4, 0, HEADER_SIZE - 4);
    out[5] = query->start_size > HEADER_SIZE;
    out[7] = count;
    for (size_t i = 0; i < count; i++)
        end = mempcpy(mempcpy(end, RECORD, sizeof RECORD), addresses[i].bytes + ADDRESS_V4_AT, 4);
    return end - out;
}
