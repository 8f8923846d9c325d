#include "http/url.h"

#include <ctype.h>

#include "base/text.h"

char *url_encode(const char *text) {
    char *out = xcalloc(strlen(text) + 1, 3), *at = out;
    for (; *text; text++) {
        if (strchr(LOWER UPPER DIGITS "-._~", *text)) {
            *at++ = *text;
        } else {
            text_format(at, 4, "%%%02X", (uint8_t)*text);
            at += 3;
        }
    }
    return out;
}

static char *decode(const char *text) {
    AUTO_FREE char *out = xcalloc(strlen(text) + 1, 1);
    for (char *at = out; *text; text++, at++) {
        *at = (char)(*text == '+' ? ' ' : *text);
        if (*text != '%')
            continue;
        if (!isxdigit((uint8_t)text[1]) || !isxdigit((uint8_t)text[2]))
            return NULL;
        if (!(*at = (char)strtol((char[]){text[1], text[2], '\0'}, NULL, 16)))
            return NULL;
        text += 2;
    }
    return TAKE(out);
}

int query_parse(const char *text, struct query *query, struct error *err) {
    AUTO_FREE char *copy = xstrdup(text);
    for (char *rest = copy, *value; (value = strsep(&rest, "&"));) {
        if (!*value)
            continue;
        if (query->count == QUERY_PARAMS_MAX)
            return error_set(err, -EINVAL, "the query has more than %d parameters", QUERY_PARAMS_MAX);
        const char *name = strsep(&value, "=");
        struct query_param *param = &query->params[query->count++];
        *param = (struct query_param){decode(name), decode(value ?: "")};
        if (!param->name || !param->value) {
            free(param->name);
            free(param->value);
            query->count--;
            return error_set(err, -EINVAL, "the query parameter %.100s has a bad escape or a NUL", name);
        }
    }
    return 0;
}

void query_done(struct query *query) {
    for (; query->count > 0; query->count--) {
        free(query->params[query->count - 1].name);
        free(query->params[query->count - 1].value);
    }
}

const char *query_get(const struct query *query, const char *name) {
    for (size_t i = 0; i < query->count; i++)
        if (streq(query->params[i].name, name))
            return query->params[i].value;
    return NULL;
}
