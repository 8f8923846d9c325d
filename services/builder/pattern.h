/*
 * The patterns of ${NAME%PATTERN} and its kin. "*" stands for any characters and "?" for one, but neither for
 * a line's end; a backslash takes the meaning from the next character. Pure.
 */
#pragma once

#include "base/loop.h"

/* Whether matching would take too long. */
bool pattern_is_costly(const char *pattern, const char *text);

/* These append the text to `out`: without the shortest or longest match at its start or its end, and with the
 * first or all of its longest matches replaced. */
void pattern_trim(const char *pattern, const char *text, bool at_end, bool longest, struct evbuffer *out);
void pattern_replace(const char *pattern, const char *text, const char *replacement, bool all, size_t limit,
                     struct evbuffer *out);
