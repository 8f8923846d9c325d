#include "base/text.h"

#include <ctype.h>
#include <stdarg.h>

void text_format(char *out, size_t size, const char *format, ...) {
    va_list args;
    va_start(args, format);
    (void)vsnprintf(out, size, format, args);
    va_end(args);
}

const char *skip_prefix(const char *text, const char *prefix) {
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

bool text_is(const char *text, const char *allowed, size_t min, size_t max) {
    size_t length = strspn(text, allowed);
    return text[length] == '\0' && length >= min && length <= max;
}

bool text_to_int(const char *text, int64_t min, int64_t max, int64_t *out) {
    if (!text_is(text + (*text == '-'), DIGITS, 1, 19))
        return false;
    errno = 0;
    int64_t value = strtoll(text, NULL, 10);
    if (errno || value < min || value > max)
        return false;
    *out = value;
    return true;
}

void hex_encode(const void *data, size_t size, char *out) {
    const uint8_t *in = data;
    for (size_t i = 0; i < size; i++) {
        *out++ = HEX_DIGITS[in[i] >> 4];
        *out++ = HEX_DIGITS[in[i] & 15];
    }
    *out = '\0';
}

ssize_t hex_decode(const char *text, void *out, size_t size) {
    size_t length = strlen(text);
    if (length % 2 || !text_is(text, HEX_DIGITS, 0, 2 * size))
        return -1;
    for (size_t i = 0; i < length / 2; i++)
        ((uint8_t *)out)[i] = strtoul((char[]){text[2 * i], text[2 * i + 1], '\0'}, NULL, 16);
    return (ssize_t)(length / 2);
}

/* The length of the well-formed character at `in`, or 0. */
static size_t character_length(const uint8_t *in, size_t size) {
    if (in[0] < 0x80)
        return 1;
    if (in[0] < 0xc2 || in[0] > 0xf4)
        return 0;
    size_t length = in[0] < 0xe0 ? 2 : in[0] < 0xf0 ? 3 : 4;
    /* The second byte's range rules out overlong forms, surrogates and values past U+10FFFF. */
    uint8_t low = in[0] == 0xe0 ? 0xa0 : in[0] == 0xf0 ? 0x90 : 0x80;
    uint8_t high = in[0] == 0xed ? 0x9f : in[0] == 0xf4 ? 0x8f : 0xbf;
    if (size < length || in[1] < low || in[1] > high)
        return 0;
    for (size_t i = 2; i < length; i++)
        if ((in[i] & 0xc0) != 0x80)
            return 0;
    return length;
}

bool utf8_valid(const void *data, size_t size) {
    for (size_t at = 0, step; at < size; at += step)
        if (!(step = character_length((const uint8_t *)data + at, size - at)))
            return false;
    return true;
}

struct bytes utf8_repair(const void *data, size_t size) {
    const uint8_t *in = data;
    struct bytes out = {.data = xcalloc(3, size + 1)};
    for (size_t at = 0; at < size;) {
        size_t step = character_length(in + at, size - at);
        memcpy(out.data + out.size, step ? (const void *)(in + at) : "\xef\xbf\xbd", step ?: 3);
        out.size += step ?: 3;
        at += step ?: 1;
    }
    return out;
}

char *text_printable(const char *text) {
    const uint8_t *in = (const uint8_t *)text;
    size_t size = strlen(text), used = 0;
    char *out = xcalloc(4, size + 1);
    for (size_t at = 0; at < size;) {
        size_t step = character_length(in + at, size - at);
        bool is_c1_control = step == 2 && in[at] == 0xc2 && in[at + 1] < 0xa0;
        if (!step || in[at] < ' ' || in[at] == 0x7f || is_c1_control) {
            text_format(out + used, 5, "\\x%02x", in[at++]);
            used += 4;
            continue;
        }
        memcpy(out + used, in + at, step);
        used += step;
        at += step;
    }
    return out;
}

size_t text_distance(const char *a, const char *b) {
    size_t row[64], width = strlen(b);
    if (width >= COUNT(row) || strlen(a) >= COUNT(row))
        return SIZE_MAX;
    for (size_t j = 0; j <= width; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= width; j++) {
            size_t replaced = diagonal + (*a != b[j - 1]);
            diagonal = row[j];
            row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[width];
}

void strings_add(struct strings *list, const char *format, ...) {
    char *item = NULL;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&item, format, args);
    va_end(args);
    list->items = xrealloc(list->items, list->count + 2, sizeof *list->items);
    list->items[list->count++] = checked(length < 0 ? NULL : item);
    list->items[list->count] = NULL;
}

void strings_add_words(struct strings *list, const char *words) {
    while (*(words += strspn(words, " "))) {
        size_t length = strcspn(words, " ");
        strings_add(list, "%.*s", (int)length, words);
        words += length;
    }
}

void strings_done(struct strings *list) {
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (struct strings){0};
}

char *path_clean(const char *path) {
    char *out = xcalloc(strlen(path) + 1, 1), *end = out;
    for (size_t length; *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        if (length == 2 && skip_prefix(path, ".."))
            end = memrchr(out, '/', end - out) ?: out;
        else if (length > 1 || (length == 1 && *path != '.'))
            end = mempcpy(stpcpy(end, end > out ? "/" : ""), path, length);
    }
    *end = '\0';
    return out;
}

char *text_trim(char *text) {
    for (size_t length = strlen(text); length && strchr(SPACES, text[length - 1]);)
        text[--length] = '\0';
    return text + strspn(text, SPACES);
}

bool words_have(const char *words, const char *word) {
    size_t length = strlen(word);
    for (const char *at = words; *(at += strspn(at, " ")); at += strcspn(at, " "))
        if (strcspn(at, " ") == length && memcmp(at, word, length) == 0)
            return true;
    return false;
}

char *text_lower(char *text) {
    for (char *c = text; *c; c++)
        *c = (char)tolower((uint8_t)*c);
    return text;
}

const char *path_last(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

int hex_pair(const char *at) {
    if (!isxdigit((uint8_t)at[0]) || !isxdigit((uint8_t)at[1]))
        return -1;
    return (int)strtol((char[]){at[0], at[1], '\0'}, NULL, 16);
}

int text_check_file(const char *name, struct bytes content, struct error *err) {
    if (content.size && memchr(content.data, 0, content.size))
        return error_set(err, -EINVAL, "%s is UTF-16 or not text; save it as UTF-8", name);
    size_t at = strlen(UTF8_BOM);
    if (content.size < at || memcmp(content.data, UTF8_BOM, at) != 0)
        at = 0;
    while (at < content.size && strchr(SPACES, content.data[at]))
        at++;
    return at < content.size ? 0 : error_set(err, -EINVAL, "%s is empty", name);
}
