#include "page.h"

int page_limit(const struct call *call, int64_t *limit, struct error *err) {
    const char *text = query_get(&call->query, "limit");
    *limit = PAGE_DEFAULT;
    if (text && !text_to_int(text, 1, PAGE_MAX, limit))
        return error_set(err, ERR_INVALID_REQUEST, "limit must be a whole number from 1 to %d", PAGE_MAX);
    return 0;
}

int page_cursor(const struct call *call, int64_t fallback, int64_t *cursor, struct error *err) {
    const char *text = query_get(&call->query, "cursor");
    *cursor = fallback;
    if (text && *text && !text_to_int(text, 0, INT64_MAX, cursor))
        return error_set(err, ERR_INVALID_REQUEST, "cursor is not one that a list gave");
    return 0;
}

json_t *page_json(json_t *data, const char *next_cursor) {
    return json_pack("{so so}", "data", data, "next_cursor", json_text_or_null(next_cursor));
}
