#include "tar/ignore.h"

#include <fnmatch.h>
#include <limits.h>

int ignore_parse(struct ignore *ignore, struct bytes text, struct error *err) {
    if (text.size > IGNORE_FILE_MAX)
        return error_set(err, -EINVAL, ".dockerignore is larger than %d bytes", IGNORE_FILE_MAX);
    if (memchr(text.data, '\0', text.size))
        return error_set(err, -EINVAL, ".dockerignore holds NUL bytes, as UTF-16 does; save it as UTF-8");
    AUTO_FREE char *copy = xmemdup(text.data, text.size);
    for (char *rest = (char *)(skip_prefix(copy, UTF8_BOM) ?: copy), *line; (line = strsep(&rest, "\n"));) {
        if (*line != '#')
            ignore_add(ignore, line);
    }
    return 0;
}

void ignore_add(struct ignore *ignore, const char *rule) {
    AUTO_FREE char *copy = xstrdup(rule);
    char *line = text_trim(copy);
    AUTO_FREE char *pattern = path_clean(text_trim(line + (*line == '!')));
    if (*pattern)
        strings_add(&ignore->rules, "%c%s", *line == '!' ? '+' : '-', pattern);
}

void ignore_all_but(struct ignore *ignore, const char *pattern) {
    AUTO_FREE char *clean = path_clean(pattern);
    if (!*clean)
        return;
    strings_add(&ignore->rules, "-**");
    strings_add(&ignore->rules, "+%s", clean);
}

void ignore_spare(struct ignore *ignore, const char *path) {
    AUTO_FREE char *escaped = xcalloc(2 * strlen(path) + 1, 1);
    for (char *end = escaped; *path; *end++ = *path++)
        if (strchr("*?[\\", *path))
            *end++ = '\\';
    strings_add(&ignore->rules, "+%s", escaped);
}

void ignore_done(struct ignore *ignore) {
    strings_done(&ignore->rules);
}

static const char *next_part(const char *path) {
    const char *slash = strchr(path, '/');
    return slash ? slash + 1 : path + strlen(path);
}

static bool part_matches(const char *pattern, const char *path) {
    char wanted[NAME_MAX * 2], name[NAME_MAX + 1];
    FORMAT(wanted, "%.*s", (int)strcspn(pattern, "/"), pattern);
    FORMAT(name, "%.*s", (int)strcspn(path, "/"), path);
    return fnmatch(wanted, name, 0) == 0;
}

/* Whether the pattern matches the start of the path, in whole parts. With `partly`, the path may end first.
 */
static bool leads(const char *pattern, const char *path, bool partly) {
    /* Only the last "**" is tried again, which is enough, and keeps the time in bounds. */
    const char *again = NULL, *again_at = NULL;
    while (*pattern) {
        if (!*path)
            return partly;
        if (skip_prefix(pattern, "**") && (!pattern[2] || pattern[2] == '/')) {
            again = pattern = next_part(pattern);
            again_at = path;
        } else if (part_matches(pattern, path)) {
            pattern = next_part(pattern);
            path = next_part(path);
        } else if (skip_prefix(pattern, "**") && strchr(path, '/')) {
            /* As in "**.log". */
            again = pattern;
            again_at = path = next_part(path);
        } else if (again) {
            pattern = again;
            path = again_at = next_part(again_at);
        } else {
            return false;
        }
    }
    return true;
}

bool ignore_matches(const struct ignore *ignore, const char *path) {
    for (size_t i = ignore->rules.count; i-- > 0;)
        if (leads(ignore->rules.items[i] + 1, path, false))
            return *ignore->rules.items[i] == '-';
    return false;
}

bool ignore_has_exception_under(const struct ignore *ignore, const char *path) {
    for (size_t i = 0; i < ignore->rules.count; i++)
        if (*ignore->rules.items[i] == '+' && leads(ignore->rules.items[i] + 1, path, true))
            return true;
    return false;
}
