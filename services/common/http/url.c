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

static bool names_other_host(const char *authority, size_t length, const char *host) {
    size_t name = strspn(authority, LOWER UPPER DIGITS ".-"), own = strcspn(host, ":");
    bool plain =
        name > 0 && name + (authority[name] == ':' ? 1 + strspn(authority + name + 1, DIGITS) : 0) == length;
    /* An address has many spellings, and a name one more with a final dot. */
    name -= name > 0 && authority[name - 1] == '.';
    own -= own > 0 && host[own - 1] == '.';
    size_t last_label = name;
    while (last_label > 0 && authority[last_label - 1] != '.')
        last_label--;
    return plain && isalpha((uint8_t)authority[last_label]) &&
           !(name == own && strncasecmp(authority, host, own) == 0) &&
           !(name == strlen("localhost") && strncasecmp(authority, "localhost", name) == 0);
}

/* How many dots a segment is, in any spelling; 0 if it is anything else. */
static size_t count_dots(const char *segment) {
    size_t dots = 0;
    for (; *segment; dots++) {
        if (*segment != '.' && strncasecmp(segment, "%2e", 3) != 0)
            return 0;
        segment += *segment == '.' ? 1 : 3;
    }
    return dots;
}

char *url_confine(const char *location, const char *base, const char *host) {
    size_t scheme = strncasecmp(location, "http://", 7) == 0    ? 5
                    : strncasecmp(location, "https://", 8) == 0 ? 6
                                                                : 0;
    const char *authority = skip_prefix(location + scheme, "//");
    if (authority && names_other_host(authority, strcspn(authority, "/?#"), host))
        return NULL;
    location = authority ? authority + strcspn(authority, "/?#") : location;
    size_t length = strcspn(location, "?#");
    const char *slash = strrchr(base, '/');
    size_t kept = authority || *location == '/' || !slash ? 0
                  : length == 0                           ? strlen(base)
                                                          : (size_t)(slash + 1 - base);
    AUTO_FREE char *joined = xasprintf("%.*s%.*s", (int)kept, base, (int)length, location);

    char *out = xcalloc(strlen(joined) + strlen(location) + 3, 1), *end = out;
    for (char *rest = joined + (*joined == '/'), *segment; (segment = strsep(&rest, "/\\"));) {
        size_t dots = count_dots(segment);
        while (dots == 2 && end > out && *--end != '/')
            continue;
        if ((dots != 1 && dots != 2) || !rest)
            end = stpcpy(stpcpy(end, "/"), dots == 1 || dots == 2 ? "" : segment);
    }
    (void)stpcpy(end, location + length);
    return out;
}

char *url_decode(const char *text) {
    AUTO_FREE char *out = xcalloc(strlen(text) + 1, 1);
    for (char *at = out; *text; text++, at++) {
        *at = (char)(*text == '+' ? ' ' : *text);
        if (*text != '%')
            continue;
        int byte = hex_pair(text + 1);
        if (byte <= 0)
            return NULL;
        *at = (char)byte;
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
        *param = (struct query_param){url_decode(name), url_decode(value ?: "")};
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
