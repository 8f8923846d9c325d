/* Randomness, and the ids made of it. */
#pragma once

#include "base/base.h"

/* Random characters in a new id: 100 bits. */
#define ID_CHARS 20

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
