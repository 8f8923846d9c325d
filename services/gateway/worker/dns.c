#include "dns.h"

enum {
    HEADER_SIZE = 12,
    IS_ANSWER = 0x80,
    OPCODE = 0x78,
    IS_TRUNCATED = 0x02,
    WANTS_RECURSION = 0x01,
    HAS_RECURSION = 0x80,
    LABEL_MAX = 63,
    CLASS_IN = 1,
    TTL_S = 30,
    RECORD_HEAD_SIZE = 12,
    /* As a record's name. */
    POINTER_TO_QUESTION = 0xc000 | HEADER_SIZE,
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
    out->type = read_16(data + at + 1);
    bool is_name = !has_dot && host_parse(name, length, &out->host) && !out->host.is_address;
    return is_name && read_16(data + at + 3) == CLASS_IN ? DNS_OK : DNS_REFUSED;
}

void dns_write(const struct dns_query *query, enum dns_code code, const struct bytes *records, size_t count,
               size_t size_max, struct evbuffer *out) {
    assert(count <= DNS_RECORDS_MAX);
    size_t size = query->start_size;
    for (size_t i = 0; i < count; i++)
        size += RECORD_HEAD_SIZE + records[i].size;
    if (size > size_max)
        count = 0;
    uint8_t header[HEADER_SIZE] = {query->start[0], query->start[1]};
    header[2] =
        IS_ANSWER | (query->start[2] & (OPCODE | WANTS_RECURSION)) | (size > size_max ? IS_TRUNCATED : 0);
    header[3] = HAS_RECURSION | code;
    header[5] = query->start_size > HEADER_SIZE;
    header[7] = count;
    (void)evbuffer_add(out, header, sizeof header);
    (void)evbuffer_add(out, query->start + HEADER_SIZE, query->start_size - HEADER_SIZE);
    for (size_t i = 0; i < count; i++) {
        const uint16_t head[] = {
            htons(POINTER_TO_QUESTION), htons(query->type), htons(CLASS_IN), 0, htons(TTL_S),
            htons(records[i].size)};
        (void)evbuffer_add(out, head, RECORD_HEAD_SIZE);
        (void)evbuffer_add(out, records[i].data, records[i].size);
    }
}
