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

/* Refuses a parameter that is empty, repeated, or not among the space-separated `known`. With `metadata`,
 * collects the `metadata.KEY` ones. A name that ends in "*" is that of a list, which may be empty or come in
 * several parameters. */
int page_check_filters(const struct call *call, const char *known, json_t *metadata, struct error *err);
/* `kind` is what the list's ids begin with. */
int page_check_id_prefix(const struct call *call, const char *kind, struct error *err);

struct page {
    int64_t limit, cursor;
};
/* All three, for a list that has the newest first. */
int page_read(const struct call *call, const char *known, json_t *metadata, struct page *out,
              struct error *err);

/* Takes `data` over. An empty cursor is the last page. */
json_t *page_json(json_t *data, const char *next_cursor);
/* Of rows with a `position`, of which one more than `limit` was asked for. */
json_t *page_of_rows(const PGresult *rows, int64_t limit, json_t *(*to_json)(struct row row));
/* For json_pack(): the name and the value of a column of `row`. */
#define OR_NULL(column) column, json_text_or_null(row_text(row, column))
