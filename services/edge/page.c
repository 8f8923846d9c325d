#include "page.h"

#include "base/fs.h"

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

json_t *page_of_rows(const PGresult *rows, int64_t limit, json_t *(*to_json)(struct row row)) {
    json_t *data = json_array();
    ROW_FOREACH (row, rows)
        if (row.index < limit)
            (void)json_array_append_new(data, to_json(row));
    return page_json(data,
                     PQntuples(rows) > limit ? row_text((struct row){rows, (int)limit - 1}, "position") : "");
}

int page_check_filters(const struct call *call, const char *known, json_t *metadata, struct error *err) {
    const struct query *query = &call->query;
    for (const struct query_param *param = query->params; param < query->params + query->count; param++) {
        const char *key = metadata ? skip_prefix(param->name, "metadata.") : NULL;
        bool is_list = words_have(known, PATH("%.100s*", param->name));
        if (!key && !is_list && !words_have("limit cursor", param->name) && !words_have(known, param->name))
            return error_set(err, ERR_INVALID_REQUEST, "%.100s is not a known query parameter", param->name);
        /* Passing over either would list more than the caller meant. */
        if (!key && !is_list && !*param->value && !streq(param->name, "cursor"))
            return error_set(err, ERR_INVALID_REQUEST,
                             "the query parameter %s is empty; leave it out for all", param->name);
        if (!is_list && query_get(query, param->name) != param->value)
            return error_set(err, ERR_INVALID_REQUEST, "the query parameter %.100s is given twice",
                             param->name);
        if (!utf8_valid(param->value, strlen(param->value)) ||
            (key && json_object_set_new(metadata, key, json_string(param->value)) < 0))
            return error_set(err, ERR_INVALID_REQUEST, "the query parameter %.100s is not UTF-8",
                             param->name);
    }
    return 0;
}

int page_check_id_prefix(const struct call *call, const char *kind, struct error *err) {
    const char *prefix = query_get(&call->query, "id_prefix");
    if (prefix && !id_is_prefix(prefix, kind))
        return error_set(err, ERR_INVALID_REQUEST, "id_prefix must be %s and at least %d more characters",
                         kind, ID_PREFIX_CHARS_MIN);
    return 0;
}

int page_read(const struct call *call, const char *known, json_t *metadata, struct page *out,
              struct error *err) {
    if (page_limit(call, &out->limit, err) < 0 || page_cursor(call, INT64_MAX, &out->cursor, err) < 0)
        return err->code;
    return page_check_filters(call, known, metadata, err);
}
