/* Puts a value into a query, a form or a JSON object, and leaves every other byte as it is. Pure. */
#pragma once

#include "base/loop.h"

/* Each adds the text to `out`, with `value`, as it is, in the place of every field of that name; and returns
 * their count. */
typedef size_t fill_fn(struct bytes text, const char *name, const char *value, struct evbuffer *out);
/* NAME=VALUE&... */
fill_fn fill_pairs;
/* Members of the outermost object only. */
fill_fn fill_json;
