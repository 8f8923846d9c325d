#include "http/response.h"

static struct http_response *owner(llhttp_t *parser) {
    return parser->data;
}

static bool is_interim(int status) {
    return status < 200 && status != 101;
}

static int on_field(llhttp_t *parser, const char *at, size_t size) {
    return http_head_add_field(&owner(parser)->head, at, size);
}

static int on_field_end(llhttp_t *parser) {
    return http_head_add_field(&owner(parser)->head, "", 1);
}

static int on_head_complete(llhttp_t *parser) {
    enum {
        GO_ON = 0,
        NO_BODY = 1
    };
    struct http_response *response = owner(parser);
    int status = response->status = parser->status_code;
    if (status < 100 || status > 599)
        return http_head_refuse(&response->head, 0, "its status is out of range");
    if (is_interim(status))
        return NO_BODY;
    if (http_head_take_headers(&response->head, response->headers, &response->header_count) < 0)
        return -1;
    response->has_head = true;
    response->content_length =
        parser->flags & F_CONTENT_LENGTH ? (int64_t)MIN(parser->content_length, INT64_MAX) : -1;
    return response->to_head_request || status == 101 || status == 204 || status == 304 ? NO_BODY : GO_ON;
}

static int on_body(llhttp_t *parser, const char *at, size_t size) {
    return evbuffer_add(owner(parser)->body, at, size);
}

static int on_message_complete(llhttp_t *parser) {
    owner(parser)->complete = owner(parser)->has_head;
    return HPE_PAUSED;
}

static void await_head(struct http_response *response) {
    static const llhttp_settings_t SETTINGS = {.on_header_field = on_field,
                                               .on_header_field_complete = on_field_end,
                                               .on_header_value = on_field,
                                               .on_header_value_complete = on_field_end,
                                               .on_headers_complete = on_head_complete,
                                               .on_body = on_body,
                                               .on_message_complete = on_message_complete};
    llhttp_init(&response->parser, HTTP_RESPONSE, &SETTINGS);
    response->parser.data = response;
    http_head_done(&response->head);
}

void http_response_start(struct http_response *response, bool to_head_request) {
    *response = (struct http_response){.body = checked(evbuffer_new()), .to_head_request = to_head_request};
    await_head(response);
}

void http_response_done(struct http_response *response) {
    http_headers_done(response->headers, &response->header_count);
    http_head_done(&response->head);
    if (response->body)
        evbuffer_free(TAKE(response->body));
}

int http_response_feed(struct http_response *response, const void *data, size_t size, struct error *err) {
    const char *at = data;
    while (size > 0 && !response->complete) {
        llhttp_errno_t result = http_head_scan(&response->head, at, size) < 0
                                    ? HPE_USER
                                    : llhttp_execute(&response->parser, at, size);
        if (result == HPE_OK)
            return 0;
        if (result != HPE_PAUSED)
            return error_set(err, -EPROTO, "%s",
                             response->head.refusal ?: llhttp_get_error_reason(&response->parser));
        size_t used = llhttp_get_error_pos(&response->parser) - at;
        at += used;
        size -= used;
        if (!response->complete)
            await_head(response);
    }
    if (size > 0 && response->status == 101)
        (void)evbuffer_add(response->body, at, size);
    return 0;
}

int http_response_finish(struct http_response *response, struct error *err) {
    if (!response->complete)
        (void)llhttp_finish(&response->parser);
    return response->complete
               ? 0
               : error_set(err, -EPROTO, "the connection closed before the response was whole");
}
