/* The patterns of a .dockerignore file. Pure. Paths are as path_clean() gives them. */
#pragma once

#include "base/text.h"

/* At the top of a context. After the name of a Dockerfile, it is that one's own. */
#define IGNORE_FILE ".dockerignore"

enum {
    IGNORE_FILE_MAX = 64 * 1024
};

/* Starts out zeroed. */
struct ignore {
    /* Each after a "-", or a "+" if it is an exception. */
    struct strings rules;
};

/* Adds the lines of `text`. */
int ignore_parse(struct ignore *ignore, struct bytes text, struct error *err);
/* Adds one pattern, or with "!" before it an exception. */
void ignore_add(struct ignore *ignore, const char *rule);
/* Keeps only what the pattern matches; everything, if it names the root. */
void ignore_all_but(struct ignore *ignore, const char *pattern);
/* Makes an exception of one path. */
void ignore_spare(struct ignore *ignore, const char *path);
void ignore_done(struct ignore *ignore);

/* The last rule decides that matches the path, or a directory above it. */
bool ignore_matches(const struct ignore *ignore, const char *path);
/* Whether something in that directory may be kept although it is ignored itself. */
bool ignore_has_exception_under(const struct ignore *ignore, const char *path);
