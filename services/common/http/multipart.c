#include "http/multipart.h"

#include "base/text.h"

enum {
    BOUNDARY_MAX = 70,
    HEAD_MAX = 16 * 1024
};

/* Browsers escape these three and nothing else, so any other "%" stands for itself. Other clients use "\". */
static char *read_value(const char **at) {
    static const char *const ESCAPES[] = {"%22\"", "%0D\r", "%0A\n"};
    const char *in = *at;
    bool quoted = *in == '"';
    char *value = xcalloc(strlen(in) + 1, 1), *out = value;
    for (in += quoted; *in && !strchr(quoted ? "\"" : "; \t", *in); in++, out++) {
        in += quoted && in[0] == '\\' && (in[1] == '"' || in[1] == '\\');
        *out = *in;
        for (size_t i = 0; i < COUNT(ESCAPES) && *out == '%'; i++) {
            if (strncmp(in, ESCAPES[i], 3) == 0) {
                *out = ESCAPES[i][3];
                in += 2;
            }
        }
    }
    *at = in;
    return value;
}

/* Of a header's value, for the caller to free; NULL if it has none of that name. */
static char *parameter(const char *header, const char *name) {
    for (const char *at = header; (at = strchr(at, ';'));) {
        at += 1 + strspn(at + 1, " \t");
        size_t length = strcspn(at, "=;");
        bool wanted = length == strlen(name) && strncasecmp(at, name, length) == 0;
        if (at[length] != '=')
            continue;
        at += length + 1;
        AUTO_FREE char *value = read_value(&at);
        if (wanted)
            return TAKE(value);
    }
    return NULL;
}

int multipart_start(struct multipart *parser, const char *content_type, struct error *err) {
    AUTO_FREE char *boundary = parameter(content_type, "boundary");
    if (!boundary || !*boundary || strlen(boundary) > BOUNDARY_MAX)
        return error_set(err, -EINVAL, "the Content-Type needs a boundary of 1 to %d bytes", BOUNDARY_MAX);
    FORMAT(parser->delimiter, "\r\n--%s", boundary);
    return 0;
}

/* What follows a delimiter: "--", or the rest of its line, the part's fields and an empty line. */
static int read_head(struct multipart *parser, struct evbuffer *in, struct error *err) {
    char first[2];
    if (evbuffer_copyout(in, first, sizeof first) == sizeof first && memcmp(first, "--", sizeof first) == 0) {
        (void)evbuffer_drain(in, evbuffer_get_length(in));
        (void)evbuffer_add(in, first, sizeof first);
        return MULTIPART_OVER;
    }
    ev_ssize_t end = evbuffer_search(in, "\r\n\r\n", 4, NULL).pos;
    if (end < 0 ? evbuffer_get_length(in) >= HEAD_MAX + 4 : end > HEAD_MAX)
        return error_set(err, -EINVAL, "a part's head is larger than %d bytes", HEAD_MAX);
    if (end < 0)
        return MULTIPART_WAITS;
    AUTO_FREE char *head = xmemdup(evbuffer_pullup(in, end + 4), end);
    (void)evbuffer_drain(in, end + 4);
    if (strlen(head) != (size_t)end)
        return error_set(err, -EINVAL, "a part's head holds a NUL");
    char *field = strcasestr(head, "\r\nContent-Disposition:");
    if (field)
        field[2 + strcspn(field + 2, "\r\n")] = '\0';
    free(TAKE_AS(parser->filename, field ? parameter(field, "filename") : NULL));
    AUTO_FREE char *name = field && !parser->filename ? parameter(field, "name") : NULL;
    if (name && strcmp(name, "file") == 0)
        parser->filename = xstrdup("");
    parser->phase = MULTIPART_IN_BODY;
    return MULTIPART_BEGAN;
}

int multipart_read(struct multipart *parser, struct evbuffer *in, struct evbuffer *content,
                   struct error *err) {
    if (parser->phase == MULTIPART_IN_HEAD)
        return read_head(parser, in, err);
    /* The first delimiter needs no line before it. */
    if (parser->phase == MULTIPART_AT_START) {
        (void)evbuffer_prepend(in, "\r\n", 2);
        parser->phase = MULTIPART_IN_PREAMBLE;
    }
    size_t length = strlen(parser->delimiter), size = evbuffer_get_length(in);
    ev_ssize_t end = evbuffer_search(in, parser->delimiter, length, NULL).pos;
    (void)evbuffer_remove_buffer(in, content, end < 0 ? size - MIN(size, length - 1) : (size_t)end);
    if (end < 0)
        return MULTIPART_WAITS;
    (void)evbuffer_drain(in, length);
    parser->phase = MULTIPART_IN_HEAD;
    return MULTIPART_ENDED;
}

void multipart_done(struct multipart *parser) {
    free(TAKE(parser->filename));
}
