/* Strings. Every function that returns a non-const pointer gives it to the caller. */
#pragma once

#include <stdio.h>

#include "base/base.h"

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdef"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define SPACES " \t\r\n\v\f"
#define UTF8_BOM "\xef\xbb\xbf"

/* Formats into an array, cutting what does not fit. */
#define FORMAT(array, ...) text_format(array, COUNT(array), __VA_ARGS__)
void text_format(char *out, size_t size, const char *format, ...) PRINTF(3, 4);

static inline bool streq(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

/* What follows `prefix` in `text`, or NULL. */
const char *skip_prefix(const char *text, const char *prefix);

/* Cuts the spaces off its end in place, and points past those at its start. The caller keeps `text`. */
char *text_trim(char *text);

/* Whether `text` has `min` to `max` characters, all from `allowed`. */
bool text_is(const char *text, const char *allowed, size_t min, size_t max);

/* A whole decimal number within the bounds, with nothing around it. */
bool text_to_int(const char *text, int64_t min, int64_t max, int64_t *out);

/* `out` needs 2 * size + 1 bytes. */
void hex_encode(const void *data, size_t size, char *out);
/* The count of bytes, or -1 unless `text` is lower-case hex that fits. */
ssize_t hex_decode(const char *text, void *out, size_t size);

bool utf8_valid(const void *data, size_t size);
/* A copy with U+FFFD for each byte that is not UTF-8, followed by a NUL that `size` leaves out. */
struct bytes utf8_repair(const void *data, size_t size);

/* Refuses the content of a file that is blank, as a failed download leaves it, or is not text. */
int text_check_file(const char *name, struct bytes content, struct error *err);

/* A copy that is safe on a terminal and on one line: control characters become \xNN. */
char *text_printable(const char *text);

/* How many single-character edits turn one into the other; SIZE_MAX for long texts. */
size_t text_distance(const char *a, const char *b);

/* Without empty, "." and ".." parts and outer slashes, as seen from a root that ".." cannot leave. */
char *path_clean(const char *path);

/* A growing list of owned strings, which always ends in NULL once it has an item. */
struct strings {
    char **items;
    size_t count;
};
void strings_add(struct strings *list, const char *format, ...) PRINTF(2, 3);
/* Adds each space-separated word. */
void strings_add_words(struct strings *list, const char *words);
void strings_done(struct strings *list);

/* Whether the space-separated list has that word. */
bool words_have(const char *words, const char *word);
/* In place, and of ASCII alone. Returns the text. */
char *text_lower(char *text);
/* What follows the last slash, or all of it. */
const char *path_last(const char *path);
/* The byte that two hex digits stand for, or -1. It reads no further than a character that is no such digit.
 */
int hex_pair(const char *at);
