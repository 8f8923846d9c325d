#include "json/fields.h"

#include <stdarg.h>

#include "base/clock.h"
#include "base/text.h"
#include "crypto/crypto.h"
#include "model/spec.h"

void field_refuse(const struct fields *fields, const char *key, const char *format, ...) {
    char problem[256];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(problem, sizeof problem, format, args);
    va_end(args);
    if (fields->err->code == 0)
        error_set(fields->err, -EINVAL, "%s%.100s %s", fields->prefix, key, problem);
}

static void refuse_unknown(const struct fields *fields, const char *known) {
    AUTO(strings_done) struct strings names = {0};
    strings_add_words(&names, known);
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)fields->object, key, value) {
        if (fields->err->code < 0)
            break;
        const char *nearest = NULL;
        size_t distance = 4;
        for (size_t i = 0; i < names.count && distance > 0; i++) {
            size_t edits = streq(key, names.items[i]) ? 0 : text_distance(key, names.items[i]);
            nearest = edits < distance ? names.items[i] : nearest;
            distance = MIN(distance, edits);
        }
        if (distance > 0)
            field_refuse(fields, key, "is not a known field%s%s", nearest ? "; the nearest is " : "",
                         nearest ?: "");
    }
}

struct fields fields_open(const json_t *object, const char *known, struct error *err) {
    struct fields fields = {.object = object, .err = err};
    err->code = 0;
    refuse_unknown(&fields, known);
    return fields;
}

const json_t *field(const struct fields *fields, const char *key) {
    const json_t *value = json_object_get(fields->object, key);
    return json_is_null(value) ? NULL : value;
}

void field_require(const struct fields *fields, const char *key) {
    if (!field(fields, key))
        field_refuse(fields, key, "is required");
}

/* NULL if it is absent or wrong. */
static const json_t *typed(const struct fields *fields, const char *key, json_type type, const char *what) {
    const json_t *value = field(fields, key);
    if (!value || json_typeof(value) == type)
        return value;
    field_refuse(fields, key, "must be %s", what);
    return NULL;
}

struct fields fields_nested(const struct fields *parent, const char *key, const char *known) {
    struct fields nested = {.object = typed(parent, key, JSON_OBJECT, "an object"), .err = parent->err};
    FORMAT(nested.prefix, "%s%s.", parent->prefix, key);
    refuse_unknown(&nested, known);
    return nested;
}

struct fields fields_item(const struct fields *parent, const char *key, const json_t *item, size_t index,
                          const char *known) {
    struct fields fields = {.object = item, .err = parent->err};
    FORMAT(fields.prefix, "%s%s[%zu].", parent->prefix, key, index);
    if (item && !json_is_object(item))
        field_refuse(parent, key, "must be a list of objects");
    refuse_unknown(&fields, known);
    return fields;
}

static bool has_nul(const json_t *string) {
    return strlen(json_string_value(string)) != json_string_length(string);
}

char *field_text(const struct fields *fields, const char *key, size_t max_length) {
    const json_t *value = typed(fields, key, JSON_STRING, "a string");
    if (value && has_nul(value))
        field_refuse(fields, key, "must not hold a NUL");
    else if (json_string_length(value) > max_length)
        field_refuse(fields, key, "must be at most %zu bytes", max_length);
    else if (value)
        return (char *)json_string_value(value);
    return "";
}

int64_t field_int(const struct fields *fields, const char *key, int64_t min, int64_t max, int64_t fallback) {
    const json_t *value = field(fields, key);
    double number = json_number_value(value);
    if (json_is_number(value) && number >= (double)min && number <= (double)max &&
        number == (double)(int64_t)number)
        return (int64_t)number;
    if (value)
        field_refuse(fields, key, "must be a whole number from %jd to %jd", (intmax_t)min, (intmax_t)max);
    return fallback;
}

bool field_bool(const struct fields *fields, const char *key, bool fallback) {
    const json_t *value = field(fields, key);
    if (value && !json_is_boolean(value))
        field_refuse(fields, key, "must be true or false");
    return json_is_boolean(value) ? json_is_true(value) : fallback;
}

int field_choice(const struct fields *fields, const char *key, const char *words) {
    AUTO(strings_done) struct strings choices = {0};
    strings_add_words(&choices, words);
    const char *text = field_text(fields, key, 64);
    for (size_t i = 0; i < choices.count; i++)
        if (streq(text, choices.items[i]))
            return (int)i;
    if (*text)
        field_refuse(fields, key, "must be one of: %s", words);
    return 0;
}

int64_t field_duration(const struct fields *fields, const char *key) {
    const json_t *value = field(fields, key);
    int64_t ms = 0;
    if (value && (!json_is_string(value) || has_nul(value) || !duration_parse(json_string_value(value), &ms)))
        field_refuse(fields, key, "must be a duration such as \"30s\", \"1.5m\", \"6h\" or \"2d\"");
    return ms;
}

struct bytes field_bytes(const struct fields *fields, const char *key, bool base64) {
    const json_t *value = typed(fields, key, JSON_STRING, "a string");
    struct bytes bytes = {0};
    if (value && !base64)
        bytes = (struct bytes){xmemdup(json_string_value(value), json_string_length(value)),
                               json_string_length(value)};
    else if (value && !base64_decode(json_string_value(value), json_string_length(value), &bytes))
        field_refuse(fields, key, "must be standard, padded base64");
    return bytes;
}

const json_t *field_list(const struct fields *fields, const char *key, size_t max) {
    const json_t *list = field(fields, key);
    if (!list || (json_is_array(list) && json_array_size(list) <= max))
        return list;
    field_refuse(fields, key, "must be a list of at most %zu", max);
    return NULL;
}

void field_texts(const struct fields *fields, const char *key, size_t max, struct strings *out) {
    size_t index;
    const json_t *list = field_list(fields, key, max), *item;
    json_array_foreach (list, index, item) {
        if (json_is_string(item) && strlen(json_string_value(item)) == json_string_length(item))
            strings_add(out, "%s", json_string_value(item));
        else
            field_refuse(fields, key, "must be a list of strings without a NUL");
    }
}

struct pairs field_pairs(const struct fields *fields, const char *key) {
    json_t *object = (json_t *)typed(fields, key, JSON_OBJECT, "an object of strings"), *value;
    struct pairs pairs = {.items = xcalloc(json_object_size(object), sizeof(void *))};
    const char *name;
    json_object_foreach (object, name, value) {
        if (!json_is_string(value) || has_nul(value)) {
            AUTO_FREE char *path = xasprintf("%s.%s", key, name);
            field_refuse(fields, path, "must be a string without a NUL");
            break;
        }
        Berth__Pair pair = BERTH__PAIR__INIT;
        pair.key = (char *)name;
        pair.value = (char *)json_string_value(value);
        pairs.items[pairs.count++] = xmemdup(&pair, sizeof pair);
    }
    return pairs;
}

void pairs_done(struct pairs *pairs) {
    while (pairs->count)
        free(pairs->items[--pairs->count]);
    free(TAKE(pairs->items));
}

Berth__Environment field_environment(const struct fields *fields, struct pairs pairs) {
    Berth__Environment env = BERTH__ENVIRONMENT__INIT;
    env.variables = pairs.items;
    env.n_variables = pairs.count;
    if (fields->err->code == 0)
        (void)environment_check(&env, fields->err);
    return env;
}
