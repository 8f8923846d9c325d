/* What a builder has been asked for: a line of JSON from its edge on stdin, and then the request's body. */
#pragma once

#include "tree.h"
#include "json/fields.h"

extern struct order {
    const char *id, *name;
    /* The request's, checked. */
    json_t *options;
    /* The body, if that is an archive. */
    struct tree *files;
} order;

/* Reads all of stdin. */
int order_read(struct error *err);

/* "" if it is absent. */
const char *order_text(const char *key);
/* NULL if it is absent, or null. */
json_t *order_value(const char *key);
