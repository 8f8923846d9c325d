/* Randomness, and the ids made of it. */
#pragma once

#include "base/base.h"

/* Random characters in a new id: 100 bits. */
#define ID_CHARS 20
/* The fewest of them that may stand for an id. */
#define ID_PREFIX_CHARS_MIN 4

/* Holds any id, with its prefix. */
struct id {
    char text[64];
};

void random_fill(void *out, size_t size);

struct id id_new(const char *prefix);
/* Cuts what does not fit: for text that has passed id_valid(), or is only compared. */
struct id id_from(const char *text);
/* `prefix`, then 1 to 48 lower-case letters and digits. Safe in a subject, a path and a log. */
bool id_valid(const char *text, const char *prefix);
/* Whether `text` is `kind`, such as "sbx_", and enough of an id's characters to stand for it. */
bool id_is_prefix(const char *text, const char *kind);
/* The id that `text` spells out in full, with or without `kind`; or an empty one. */
struct id id_spelled_out(const char *text, const char *kind);
