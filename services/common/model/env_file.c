#include "model/env_file.h"

static int take_line(char *line, struct strings *out, struct error *err) {
    if (!*line || *line == '#')
        return 0;
    char *value = line + (skip_prefix(line, "export ") ? strlen("export ") : 0);
    const char *name = text_trim(strsep(&value, "="));
    /* The line is not quoted, since it may be part of a secret. */
    if (!*name || strpbrk(name, SPACES "\"'"))
        return error_set(err, -EINVAL, "expected NAME=VALUE");
    if (!value) {
        strings_add(out, "%s", name);
        return 0;
    }
    value = text_trim(value);
    size_t length = strlen(value), quoted = *value == '"' || *value == '\'';
    if (quoted && (length < 2 || value[length - 1] != *value))
        return error_set(
            err, -EINVAL,
            "the value of %s does not end with its quote; it must be on one line, with no comment after it",
            name);
    /* Docker would keep it, and a shell drop it. */
    if (!quoted && (strstr(value, " #") || strstr(value, "\t#")))
        return error_set(
            err, -EINVAL,
            "the value of %s may end in a comment; move that to a line of its own, or quote the value", name);
    strings_add(out, "%s=%.*s", name, (int)(length - 2 * quoted), value + quoted);
    return 0;
}

int env_file_parse(struct bytes content, struct strings *out, struct error *err) {
    AUTO_FREE char *text = xmemdup(content.data, content.size);
    if (strlen(text) != content.size || !utf8_valid(text, content.size))
        return error_set(err, -EINVAL, "it is UTF-16 or another encoding; save it as UTF-8");
    char *line = text + (skip_prefix(text, UTF8_BOM) ? strlen(UTF8_BOM) : 0);
    for (int number = 1; *line; number++) {
        char *end = line + strcspn(line, "\r\n"), *next = end + (skip_prefix(end, "\r\n") ? 2 : !!*end);
        *end = '\0';
        if (take_line(text_trim(line), out, err) < 0)
            return error_wrap(err, "line %d", number);
        line = next;
    }
    return 0;
}
