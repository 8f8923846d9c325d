/* As much of ASN.1's DER as it takes to walk a certificate and to add to a key store. */
#pragma once

#include "base/base.h"

enum {
    DER_INTEGER = 0x02,
    DER_OCTETS = 0x04,
    DER_OID = 0x06,
    DER_SEQUENCE = 0x30,
    DER_SET = 0x31,
    DER_EXPLICIT_0 = 0xa0
};

/* Borrowed bytes. */
struct span {
    const uint8_t *data;
    size_t size;
};
#define SPAN(literal) ((struct span){(const uint8_t *)(literal), sizeof(literal) - 1})

static inline struct span span_of(struct bytes bytes) {
    return (struct span){bytes.data, bytes.size};
}

void bytes_append(struct bytes *bytes, struct span more);

/*
 * Takes the first element off `rest` and gives its content. If it is malformed or has another tag, both are
 * left with no data, so a chain of calls needs one check at its end.
 */
struct span der_enter(struct span *rest, uint8_t tag);
/* The same, but gives the element with its header. */
struct span der_take(struct span *rest, uint8_t tag);

/* Makes `bytes` one element, whose content is `prefix` and then what it held. */
void der_wrap(struct bytes *bytes, uint8_t tag, struct span prefix);
