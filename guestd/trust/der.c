#include "der.h"

enum {
    LONG_FORM = 0x80,
    LENGTH_BYTES_MAX = 4
};

void bytes_append(struct bytes *bytes, struct span more) {
    bytes->data = xrealloc(bytes->data, bytes->size + more.size + 1, 1);
    if (more.size)
        memcpy(bytes->data + bytes->size, more.data, more.size);
    bytes->size += more.size;
}

struct span der_enter(struct span *rest, uint8_t tag) {
    struct span all = TAKE_AS(*rest, (struct span){0});
    if (all.size < 2 || all.data[0] != tag || all.data[1] == LONG_FORM)
        return *rest;
    size_t length_bytes = all.data[1] & LONG_FORM ? all.data[1] - LONG_FORM : 0, header = 2 + length_bytes;
    if (length_bytes > LENGTH_BYTES_MAX || header > all.size)
        return *rest;
    size_t size = length_bytes ? 0 : all.data[1];
    for (size_t i = 2; i < header; i++)
        size = size << 8 | all.data[i];
    if (size > all.size - header)
        return *rest;
    *rest = (struct span){all.data + header + size, all.size - header - size};
    return (struct span){all.data + header, size};
}

struct span der_take(struct span *rest, uint8_t tag) {
    struct span before = *rest;
    return der_enter(rest, tag).data ? (struct span){before.data, before.size - rest->size} : *rest;
}

void der_wrap(struct bytes *bytes, uint8_t tag, struct span prefix) {
    size_t size = prefix.size + bytes->size, length_bytes = 0;
    while (size >= LONG_FORM && size >> 8 * length_bytes)
        length_bytes++;
    assert(length_bytes <= LENGTH_BYTES_MAX);
    uint8_t header[2 + LENGTH_BYTES_MAX] = {tag, length_bytes ? LONG_FORM | length_bytes : size};
    for (size_t i = 0; i < length_bytes; i++)
        header[2 + i] = size >> 8 * (length_bytes - 1 - i);
    AUTO_BYTES struct bytes content = TAKE_AS(*bytes, (struct bytes){0});
    bytes_append(bytes, (struct span){header, 2 + length_bytes});
    bytes_append(bytes, prefix);
    bytes_append(bytes, span_of(content));
}
