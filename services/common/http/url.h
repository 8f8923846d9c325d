/* Percent-encoding and query strings. */
#pragma once

#include "base/base.h"

/* Escapes all but letters, digits and "-._~". The caller frees the result. */
char *url_encode(const char *text);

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
