#include "http/head.h"

enum {
    GROWTH_STEP = 256
};

void http_head_done(struct http_head *head) {
    bytes_done(&head->target);
    bytes_done(&head->fields);
    *head = (struct http_head){0};
}

int http_head_refuse(struct http_head *head, int status, const char *why) {
    head->status = status;
    head->refusal = why;
    return -1;
}

int http_head_scan(struct http_head *head, const char *data, size_t size) {
    for (size_t i = 0; i < size && !head->scanned; i++) {
        /* Inside a line, only its end matters. */
        if (head->seen_text && !head->at_line_start) {
            const char *end = memchr(data + i, '\n', size - i) ?: data + size - 1;
            head->size += end - (data + i);
            i = end - data;
        }
        if (++head->size > HTTP_HEAD_MAX)
            return http_head_refuse(head, 431, "the head is larger than 32 KiB");
        if (head->at_line_start && (data[i] == ' ' || data[i] == '\t'))
            return http_head_refuse(head, 400, "a header is folded over several lines");
        if (data[i] == '\r')
            continue;
        head->scanned = data[i] == '\n' && head->at_line_start && head->seen_text;
        head->at_line_start = data[i] == '\n';
        head->seen_text |= data[i] != '\n';
    }
    return 0;
}

static int append(struct http_head *head, struct bytes *to, const char *data, size_t size) {
    /* Trailers come through here too, after the scan has ended. */
    if (to->size + size > HTTP_HEAD_MAX)
        return http_head_refuse(head, 431, "the headers are larger than 32 KiB");
    /* In steps, so that most of these move nothing. */
    to->data = xrealloc(to->data, (to->size + size) / GROWTH_STEP + 1, GROWTH_STEP);
    memcpy(to->data + to->size, data, size);
    to->data[to->size += size] = '\0';
    return 0;
}

int http_head_add_target(struct http_head *head, const char *data, size_t size) {
    return append(head, &head->target, data, size);
}

int http_head_add_field(struct http_head *head, const char *data, size_t size) {
    return append(head, &head->fields, data, size);
}

int http_head_take_headers(struct http_head *head, struct http_header *headers, size_t *count) {
    const char *fields = (const char *)head->fields.data;
    for (size_t at = 0; at < head->fields.size;) {
        if (*count == HTTP_HEADERS_MAX)
            return http_head_refuse(head, 431, "there are more than 100 headers");
        const char *name = fields + at, *value = name + MIN(strlen(name) + 1, head->fields.size - at);
        /* llhttp lets an empty name through. */
        if (!text_is(name, LOWER UPPER DIGITS "!#$%&'*+-.^_`|~", 1, HTTP_HEAD_MAX))
            return http_head_refuse(head, 400, "a header's name is malformed");
        size_t length = strlen(value);
        at = value + length + 1 - fields;
        while (length > 0 && (value[length - 1] == ' ' || value[length - 1] == '\t'))
            length--;
        headers[(*count)++] = (struct http_header){xstrdup(name), xmemdup(value, length)};
    }
    return 0;
}

void http_headers_done(struct http_header *headers, size_t *count) {
    for (; *count > 0; (*count)--) {
        free(headers[*count - 1].name);
        free(headers[*count - 1].value);
    }
}

int http_head_finish(struct http_head *head, struct http_request *request) {
    const char *target = head->target.data ? (const char *)head->target.data : "";
    const char *authority = skip_prefix(target, "http://") ?: skip_prefix(target, "https://");
    if (authority)
        target = strchr(authority, '/') ?: "/";
    if (*target != '/')
        return http_head_refuse(head, 400, "the request's target is not a path");
    size_t path_length = strcspn(target, "?");
    request->path = xmemdup(target, path_length);
    request->query = xstrdup(target + path_length + (target[path_length] == '?'));

    if (http_head_take_headers(head, request->headers, &request->header_count) < 0)
        return -1;
    request->expects_continue = strcasecmp(http_header(request, "Expect") ?: "", "100-continue") == 0;
    head->complete = true;
    return 0;
}

const char *http_header(const struct http_request *request, const char *name) {
    for (size_t i = 0; i < request->header_count; i++)
        if (strcasecmp(request->headers[i].name, name) == 0)
            return request->headers[i].value;
    return NULL;
}

const char *http_reason(int status) {
    static const char *const REASONS[] = {
        [101] = "Switching Protocols",
        [200] = "OK",
        [201] = "Created",
        [202] = "Accepted",
        [204] = "No Content",
        [206] = "Partial Content",
        [400] = "Bad Request",
        [401] = "Unauthorized",
        [403] = "Forbidden",
        [404] = "Not Found",
        [405] = "Method Not Allowed",
        [409] = "Conflict",
        [413] = "Content Too Large",
        [429] = "Too Many Requests",
        [500] = "Internal Server Error",
        [501] = "Not Implemented",
        [502] = "Bad Gateway",
        [503] = "Service Unavailable",
    };
    /* The phrase is for people, and may be empty. */
    return (size_t)status < COUNT(REASONS) && REASONS[status] ? REASONS[status] : "";
}
