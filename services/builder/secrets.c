#include "secrets.h"

#include <ctype.h>

#include "crypto/crypto.h"

enum {
    SECRETS_MAX = 64,
    SECRET_BYTES_MAX = 64 * 1024,
    /* A shorter line would hide much, and give itself away by what it hides. */
    MASKED_MIN = 4
};

static struct secret {
    const char *id;
    struct bytes value;
} secrets[SECRETS_MAX];
static size_t secret_count;

/* The secrets' lines, without the spaces around them, and the length of the longest. They are borrowed. */
static struct {
    struct bytes *items;
    size_t count, longest;
} lines;

/* What is held back of stdout and of stderr: as it came, for a match that goes on, and with the matches so
 * far overwritten. */
static struct held {
    struct bytes plain, masked;
} streams[2];

static void add_lines(struct bytes value) {
    for (uint8_t *start = value.data, *end, *next; start < value.data + value.size; start = next) {
        end = memchr(start, '\n', value.data + value.size - start) ?: value.data + value.size;
        next = end + 1;
        while (start < end && isspace(*start))
            start++;
        while (start < end && isspace(end[-1]))
            end--;
        if (end - start < MASKED_MIN)
            continue;
        lines.items = xrealloc(lines.items, lines.count + 1, sizeof *lines.items);
        lines.items[lines.count++] = (struct bytes){start, end - start};
        lines.longest = MAX(lines.longest, (size_t)(end - start));
    }
}

void secrets_read(const struct fields *options) {
    size_t index;
    const json_t *item;
    json_array_foreach (field_list(options, "secrets", SECRETS_MAX), index, item) {
        struct fields fields = fields_item(options, "secrets", item, index, "id value value_base64");
        const char *id = field_text(&fields, "id", 256);
        bool is_encoded = field(&fields, "value_base64");
        if (!*id || secret_find(id))
            field_refuse(&fields, "id", "is required, and must differ from the others");
        if (is_encoded == !!field(&fields, "value"))
            field_refuse(&fields, "value", "or value_base64 is required, and not both");
        AUTO(bytes_wipe)
        struct bytes value = field_bytes(&fields, is_encoded ? "value_base64" : "value", is_encoded);
        if (value.size > SECRET_BYTES_MAX)
            field_refuse(&fields, "value", "must be at most %d bytes", SECRET_BYTES_MAX);
        if (options->err->code)
            return;
        secrets[secret_count] =
            (struct secret){id, {xmemdup(value.size ? value.data : (uint8_t *)"", value.size), value.size}};
        add_lines(secrets[secret_count++].value);
    }
}

const struct bytes *secret_find(const char *id) {
    for (size_t i = 0; i < secret_count; i++)
        if (streq(secrets[i].id, id))
            return &secrets[i].value;
    return NULL;
}

json_t *secret_as_text(const char *id, struct error *err) {
    const struct bytes *value = secret_find(id);
    if (utf8_valid(value->data, value->size) && !memchr(value->data, '\0', value->size))
        return json_text((char *)value->data);
    error_set(err, -EINVAL, "the secret %.100s is not text, so it cannot be a variable", id);
    return NULL;
}

static void append(struct bytes *bytes, const void *data, size_t size) {
    bytes->data = xrealloc(bytes->data, bytes->size + size + 1, 1);
    memcpy(bytes->data + bytes->size, data, size);
    bytes->size += size;
}

static void release(struct held *held, size_t size, output_fn *pass) {
    if (size == 0)
        return;
    pass(held->masked.data, size);
    memmove(held->plain.data, held->plain.data + size, held->plain.size -= size);
    memmove(held->masked.data, held->masked.data + size, held->masked.size -= size);
}

void secrets_mask(bool is_stderr, const void *data, size_t size, output_fn *pass) {
    if (lines.count == 0 || size == 0) {
        pass(data, size);
        return;
    }
    struct held *held = &streams[is_stderr];
    append(&held->plain, data, size);
    append(&held->masked, data, size);
    const uint8_t *end = held->plain.data + held->plain.size;
    for (const struct bytes *line = lines.items; line < lines.items + lines.count; line++)
        for (const uint8_t *at = held->plain.data; (at = memmem(at, end - at, line->data, line->size));
             at += line->size)
            memset(held->masked.data + (at - held->plain.data), '*', line->size);
    const uint8_t *line_end = memrchr(held->plain.data, '\n', held->plain.size);
    size_t unfinished = line_end ? (size_t)(end - line_end - 1) : held->plain.size;
    release(held, held->plain.size - MIN(unfinished, lines.longest - 1), pass);
}

void secrets_mask_end(output_fn *pass) {
    for (struct held *held = streams; held < streams + COUNT(streams); held++)
        release(held, held->plain.size, pass);
}
