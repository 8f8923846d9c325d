/* Percent-encoding and query strings. */
#pragma once

#include "base/base.h"

/* Escapes all but letters, digits and "-._~". The caller frees the result. */
char *url_encode(const char *text);
/* "+" is a space. NULL for a bad escape or a NUL. */
char *url_decode(const char *text);

/*
 * Where a redirect from the path `base` leads, as an absolute path without dot segments, and its
 * query; for the caller to free. NULL only if it plainly names another host than `host` or localhost.
 */
char *url_confine(const char *location, const char *base, const char *host);

enum {
    QUERY_PARAMS_MAX = 64
};
struct query {
    struct query_param {
        char *name, *value;
    } params[QUERY_PARAMS_MAX];
    size_t count;
};
/* "+" is a space. A NUL or a bad escape is refused. `query` starts out zeroed. */
int query_parse(const char *text, struct query *query, struct error *err);
void query_done(struct query *query);
/* The first value of that name, or NULL. */
const char *query_get(const struct query *query, const char *name);
