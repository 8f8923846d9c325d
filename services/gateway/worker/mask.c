#include "mask.h"

#include "crypto/crypto.h"

void mask_apply(const struct mask *mask, uint8_t *data, size_t size) {
    for (const struct bytes *needle = mask->needles; size && needle < mask->needles + mask->count; needle++)
        for (uint8_t *at = data; (at = memmem(at, data + size - at, needle->data, needle->size));
             at += needle->size)
            memset(at, '*', needle->size);
}

/* The most of a secret that can be at the end of a text without being whole. */
static size_t longest_start(const struct mask *mask) {
    size_t most = 0;
    for (size_t i = 0; i < mask->count; i++)
        most = MAX(most, mask->needles[i].size - 1);
    return most;
}

/* How much of the end could be the start of a secret, were its text any other. */
static size_t open_end(const struct mask *mask, const uint8_t *data, size_t size) {
    size_t most = MIN(longest_start(mask), size), open = 0;
    while (open < most && data[size - 1 - open] >= ' ')
        open++;
    return open;
}

/* Masks what is held and `data` as one text. Holds its open end back, within those bounds. */
static void pass(struct mask *mask, const void *data, size_t size, size_t hold_min, size_t hold_max,
                 struct evbuffer *out) {
    size_t whole = mask->held.size + size;
    AUTO_FREE uint8_t *text = checked(malloc(whole + 1));
    if (mask->held.size)
        memcpy(text, mask->held.data, mask->held.size);
    memcpy(text + mask->held.size, data, size);
    mask_apply(mask, text, whole);
    size_t open = MIN(MAX(open_end(mask, text, whole), hold_min), MIN(hold_max, whole));
    (void)evbuffer_add(out, text, whole - open);
    bytes_wipe(&mask->held);
    if (open)
        mask->held = (struct bytes){xmemdup(text + whole - open, open), open};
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

/*
 * ---- WebSocket ----
 *
 * A secret may lie across the fragments of a message. So the end of each fragment but the last moves to the
 * start of the next one, which RFC 6455 allows where there is no extension. Other frames stay as they are.
 */

enum {
    FRAME_FINAL = 0x80,
    FRAME_RESERVED = 0x70,
    FRAME_CONTROL = 0x08
};

static void put_frame_header(uint8_t first, uint64_t length, struct evbuffer *out) {
    uint8_t header[10] = {first, (uint8_t)length};
    size_t size = 2;
    if (length >= 126) {
        header[1] = length > UINT16_MAX ? 127 : 126;
        size = length > UINT16_MAX ? 10 : 4;
    }
    for (size_t at = size; at-- > 2; length >>= 8)
        header[at] = (uint8_t)length;
    (void)evbuffer_add(out, header, size);
}

static void begin_frame(struct mask *mask, struct evbuffer *out) {
    /* A ping may come between two fragments, and must not wait for the second. */
    if (mask->header[0] & FRAME_CONTROL)
        mask->parked = TAKE_AS(mask->held, (struct bytes){0});
    uint64_t total = mask->held.size + mask->left;
    mask->carried = mask->header[0] & (FRAME_FINAL | FRAME_CONTROL) ? 0 : MIN(longest_start(mask), total);
    if (total - mask->carried == mask->left)
        (void)evbuffer_add(out, mask->header, mask->header_size);
    else
        put_frame_header(mask->header[0], total - mask->carried, out);
    mask->header_size = 0;
}

/* Returns how much of `data` belongs to the frame. */
static size_t pass_payload(struct mask *mask, const uint8_t *data, size_t size, struct evbuffer *out) {
    size = MIN(size, mask->left);
    mask->left -= size;
    size_t hold_min = mask->carried - MIN(mask->carried, mask->left);
    pass(mask, data, size, hold_min, mask->left ? SIZE_MAX : mask->carried, out);
    if (!mask->left && mask->header[0] & FRAME_CONTROL)
        mask->held = TAKE_AS(mask->parked, (struct bytes){0});
    return size;
}

/* Returns how much it has taken, which is less than all if the origin does not speak WebSocket after all. */
static size_t feed_frames(struct mask *mask, const uint8_t *data, size_t size, struct evbuffer *out) {
    size_t at = 0;
    while (at < size) {
        if (!mask->left) {
            if (mask->header_size == 0 && data[at] & FRAME_RESERVED) {
                mask->framing = FRAMING_NONE;
                break;
            }
            mask->header[mask->header_size++] = data[at++];
            if (!read_length(mask, &mask->left))
                continue;
            begin_frame(mask, out);
        }
        at += pass_payload(mask, data + at, size - at, out);
    }
    return at;
}

/* ---- Streams ---- */

void mask_feed(struct mask *mask, const void *data, size_t size, struct evbuffer *out) {
    size_t taken = mask->framing == FRAMING_WEBSOCKET ? feed_frames(mask, data, size, out) : 0;
    if (mask->framing == FRAMING_WEBSOCKET)
        return;
    bool ends = mask->framing == FRAMING_GRPC && ends_a_message(mask, data, size);
    pass(mask, (const uint8_t *)data + taken, size - taken, 0, ends ? 0 : SIZE_MAX, out);
}

void mask_flush(struct mask *mask, struct evbuffer *out) {
    if (mask->held.size)
        (void)evbuffer_add(out, mask->held.data, mask->held.size);
    mask_done(mask);
}

void mask_done(struct mask *mask) {
    bytes_wipe(&mask->held);
    bytes_wipe(&mask->parked);
}
