#include "json/json.h"

#include "base/clock.h"
#include "base/text.h"

json_t *json_lossy(const void *data, size_t size) {
    if (utf8_valid(data, size))
        return checked(json_stringn_nocheck(size ? data : "", size));
    AUTO_BYTES struct bytes repaired = utf8_repair(data, size);
    return checked(json_stringn_nocheck((const char *)repaired.data, repaired.size));
}

json_t *json_text(const char *text) {
    return json_lossy(text, strlen(text));
}

json_t *json_text_or_null(const char *text) {
    return *text ? json_text(text) : json_null();
}

json_t *json_time(int64_t time) {
    return time ? json_text(clock_format(time).text) : json_null();
}

char *json_line(const json_t *value) {
    return checked(json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY));
}

const char *json_member_text(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key)) ?: "";
}

int64_t json_member_int(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

size_t json_count_marks(const char *text, size_t size) {
    size_t marks = 0;
    bool quoted = false;
    for (size_t i = 0; i < size; i++) {
        if (text[i] == '"')
            quoted = !quoted;
        else if (quoted)
            i += text[i] == '\\';
        else
            marks += text[i] == ',' || text[i] == '[' || text[i] == '{';
    }
    return marks;
}

json_t *json_texts(char *const *texts, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        (void)json_array_append_new(list, json_text(texts[i]));
    return list;
}

int json_read_object(struct bytes text, json_t **out, struct error *err) {
    /* PowerShell, and editors on Windows, put a byte order mark first. */
    size_t skip = text.size >= 3 && memcmp(text.data, UTF8_BOM, 3) == 0 ? 3 : 0;
    while (skip < text.size && text.data[skip] && strchr(" \t\r\n", text.data[skip]))
        skip++;
    json_error_t problem = {0};
    *out = skip == text.size
               ? json_object()
               : json_loadb((const char *)text.data + skip, text.size - skip,
                            JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &problem);
    if (!*out)
        return error_set(err, -EINVAL, "not valid JSON: %s, at line %d, column %d", problem.text,
                         problem.line, problem.column);
    /* jansson skips one that follows a number or a keyword. */
    if (text.size && memchr(text.data, 0, text.size))
        return error_set(err, -EINVAL, "not valid JSON: it holds a NUL byte");
    return json_is_object(*out) ? 0 : error_set(err, -EINVAL, "not a JSON object");
}

void json_wipe_on_free(void) {
    json_set_alloc_funcs(malloc, free_wiping);
}
