#include "fill.h"

#include <ctype.h>

#include "base/text.h"
#include "json/json.h"

static bool decodes_to(const uint8_t *at, const uint8_t *end, const char *name) {
    for (; at < end && *name; name++) {
        int escaped = *at == '%' && end - at > 2 ? hex_pair((const char *)at + 1) : -1;
        int byte = escaped >= 0 ? escaped : *at == '+' ? ' ' : *at;
        if (byte != (uint8_t)*name)
            return false;
        at += escaped >= 0 ? 3 : 1;
    }
    return at == end && !*name;
}

size_t fill_pairs(struct bytes text, const char *name, const char *value, struct evbuffer *out) {
    size_t count = 0;
    for (const uint8_t *at = text.data, *end = at + text.size, *next; at < end; at = next) {
        const uint8_t *pair_end = memchr(at, '&', end - at) ?: end,
                      *name_end = memchr(at, '=', pair_end - at) ?: pair_end;
        bool fits = decodes_to(at, name_end, name);
        next = pair_end + (pair_end < end);
        (void)evbuffer_add(out, at, (fits ? name_end : next) - at);
        if (fits)
            (void)evbuffer_add_printf(out, "=%s%s", value, next > pair_end ? "&" : "");
        count += fits;
    }
    return count;
}

/* Past any space, the mark, and any space again. */
static bool take_mark(struct bytes text, size_t *at, int mark) {
    bool found = false;
    for (; *at < text.size && (isspace(text.data[*at]) || (!found && text.data[*at] == mark)); ++*at)
        found |= text.data[*at] == mark;
    return found;
}

/* jansson finds where it ends. Writing the whole object out again would change its numbers. */
static json_t *take_value(struct bytes text, size_t *at) {
    json_error_t place;
    json_t *value = json_loadb(
        (const char *)text.data + *at, text.size - *at,
        JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &place);
    *at += value ? place.position : 0;
    return value;
}

size_t fill_json(struct bytes text, const char *name, const char *value, struct evbuffer *out) {
    size_t count = 0, copied = 0, at = 0;
    /* No JSON has a NUL. jansson skips one after a number or a keyword, and then misplaces a value's end. */
    bool is_text = text.size && !memchr(text.data, 0, text.size);
    for (int mark = '{'; is_text && take_mark(text, &at, mark); mark = ',') {
        AUTO_JSON json_t *key = take_value(text, &at);
        if (!json_is_string(key) || !take_mark(text, &at, ':'))
            break;
        size_t start = at;
        AUTO_JSON json_t *old = take_value(text, &at);
        if (!old)
            break;
        if (json_string_length(key) != strlen(name) || !streq(json_string_value(key), name))
            continue;
        (void)evbuffer_add(out, text.data + copied, start - copied);
        (void)evbuffer_add_printf(out, "\"%s\"", value);
        copied = at;
        count++;
    }
    if (copied < text.size)
        (void)evbuffer_add(out, text.data + copied, text.size - copied);
    return count;
}
