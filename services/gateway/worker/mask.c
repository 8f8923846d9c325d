#include "mask.h"

#include "crypto/crypto.h"

void mask_apply(const struct mask *mask, uint8_t *data, size_t size) {
    for (const struct bytes *needle = mask->needles; size && needle < mask->needles + mask->count; needle++)
        for (uint8_t *at = data; (at = memmem(at, data + size - at, needle->data, needle->size));
             at += needle->size)
            memset(at, '*', needle->size);
}

/* How much of the end could be the start of a secret, were its text any other. */
static size_t open_end(const struct mask *mask, const uint8_t *data, size_t size) {
    size_t most = 0, open = 0;
    for (size_t i = 0; i < mask->count; i++)
        most = MAX(most, mask->needles[i].size - 1);
    while (open < MIN(most, size) && data[size - 1 - open] >= ' ')
        open++;
    return open;
}

/* False while the header is not whole. */
static bool read_length(const struct mask *mask, uint64_t *length) {
    bool is_grpc = mask->framing == FRAMING_GRPC;
    size_t small = mask->header[1] & 0x7f, at = is_grpc ? 1 : 2;
    size_t end = at + (is_grpc ? 4 : small == 127 ? 8 : small == 126 ? 2 : 0);
    if (mask->header_size < end)
        return false;
    for (*length = at == end ? small : 0; at < end; at++)
        *length = *length << 8 | mask->header[at];
    return true;
}

static bool ends_a_message(struct mask *mask, const uint8_t *data, size_t size) {
    for (size_t at = 0; at < size;) {
        size_t skipped = MIN(mask->left, size - at);
        mask->left -= skipped;
        if ((at += skipped) == size)
            break;
        mask->header[mask->header_size++] = data[at++];
        if (read_length(mask, &mask->left))
            mask->header_size = 0;
    }
    return mask->left == 0 && mask->header_size == 0;
}

void mask_feed(struct mask *mask, const void *data, size_t size, struct evbuffer *out) {
    size_t whole = mask->held.size + size;
    AUTO_FREE uint8_t *text = checked(malloc(whole + 1));
    if (mask->held.size)
        memcpy(text, mask->held.data, mask->held.size);
    memcpy(text + mask->held.size, data, size);
    mask_apply(mask, text, whole);
    size_t open = mask->framing && ends_a_message(mask, data, size) ? 0 : open_end(mask, text, whole);
    (void)evbuffer_add(out, text, whole - open);
    mask_done(mask);
    if (open)
        mask->held = (struct bytes){xmemdup(text + whole - open, open), open};
}

void mask_flush(struct mask *mask, struct evbuffer *out) {
    if (mask->held.size)
        (void)evbuffer_add(out, mask->held.data, mask->held.size);
    mask_done(mask);
}

void mask_done(struct mask *mask) {
    bytes_wipe(&mask->held);
}
