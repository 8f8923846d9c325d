/* `limit` and `cursor`, and the shape of a list. */
#pragma once

#include "call.h"

enum {
    PAGE_DEFAULT = 100,
    PAGE_MAX = 1000
};

int page_limit(const struct call *call, int64_t *limit, struct error *err);
/* For cursors that are a number; `fallback` if there is none. */
int page_cursor(const struct call *call, int64_t fallback, int64_t *cursor, struct error *err);

/* Takes `data` over. An empty cursor is the last page. */
json_t *page_json(json_t *data, const char *next_cursor);
