/* Reads one HTTP response from a server that is not trusted. It does no I/O. */
#pragma once

#include <llhttp.h>

#include "http/head.h"

/* It must not move once it has been started. */
struct http_response {
    /* Valid once `has_head` is set. Interim responses other than 101 are skipped. */
    bool has_head;
    int status;
    struct http_header headers[HTTP_HEADERS_MAX];
    size_t header_count;
    /* -1 if it is not known. */
    int64_t content_length;
    /* Decoded. After a 101, all that follows the head. */
    struct evbuffer *body;
    bool complete;

    bool to_head_request;
    llhttp_t parser;
    struct http_head head;
};

void http_response_start(struct http_response *response, bool to_head_request);
void http_response_done(struct http_response *response);

int http_response_feed(struct http_response *response, const void *data, size_t size, struct error *err);
/* The server has closed. Fails unless that completes the response. */
int http_response_finish(struct http_response *response, struct error *err);
