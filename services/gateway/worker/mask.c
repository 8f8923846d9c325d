#include "mask.h"

#include "crypto/crypto.h"

enum {
    EAGER_MAX = 3
};

void mask_apply(const struct mask *mask, uint8_t *data, size_t size) {
    for (const struct bytes *needle = mask->needles; size && needle < mask->needles + mask->count; needle++)
        for (uint8_t *at = data; (at = memmem(at, data + size - at, needle->data, needle->size));
             at += needle->size)
            memset(at, '*', needle->size);
}

/* The length of the longest end of the data that a needle starts with. */
static size_t open_end(const struct mask *mask, const uint8_t *data, size_t size) {
    const uint8_t *end = data + size, *first = end;
    for (const struct bytes *needle = mask->needles; needle < mask->needles + mask->count; needle++)
        for (const uint8_t *at = end - MIN(size, needle->size - 1);
             at < first && (at = memchr(at, *needle->data, first - at)); at++)
            if (memcmp(at, needle->data, end - at) == 0)
                first = at;
    return end - first;
}

void mask_feed(struct mask *mask, const void *data, size_t size, struct evbuffer *out) {
    size_t whole = mask->tail.size + size, sent = mask->tail_sent;
    AUTO_FREE uint8_t *text = checked(malloc(whole + 1));
    if (mask->tail.size)
        memcpy(text, mask->tail.data, mask->tail.size);
    memcpy(text + mask->tail.size, data, size);
    mask_apply(mask, text, whole);
    size_t open = open_end(mask, text, whole),
           ready = mask->eager && open <= EAGER_MAX ? whole : MAX(whole - open, sent);
    (void)evbuffer_add(out, text + sent, ready - sent);
    mask_done(mask);
    if (open)
        mask->tail = (struct bytes){xmemdup(text + whole - open, open), open};
    mask->tail_sent = open - (whole - ready);
}

void mask_flush(struct mask *mask, struct evbuffer *out) {
    if (mask->tail.size)
        (void)evbuffer_add(out, mask->tail.data + mask->tail_sent, mask->tail.size - mask->tail_sent);
    mask_done(mask);
}

void mask_done(struct mask *mask) {
    bytes_wipe(&mask->tail);
    mask->tail_sent = 0;
}
