/* Collects and checks a message's head as llhttp finds its parts. The functions return 0 or -1. */
#pragma once

#include "http/server.h"

struct http_head {
    struct bytes target;
    /* Names and values by turns, each ended by a NUL. */
    struct bytes fields;
    /* The raw bytes so far, and whether the last of them ended a line. */
    size_t size;
    bool at_line_start, seen_text, scanned, complete;
    int status;
    const char *refusal;
};

/* Leaves the head ready for the next request. */
void http_head_done(struct http_head *head);

/* Sees the raw bytes before llhttp does, for the size and for folded lines, which llhttp allows. */
int http_head_scan(struct http_head *head, const char *data, size_t size);
int http_head_add_target(struct http_head *head, const char *data, size_t size);
int http_head_add_field(struct http_head *head, const char *data, size_t size);
int http_head_take_headers(struct http_head *head, struct http_header *headers, size_t *count);
int http_head_finish(struct http_head *head, struct http_request *request);
int http_head_refuse(struct http_head *head, int status, const char *why);

void http_headers_done(struct http_header *headers, size_t *count);
const char *http_reason(int status);
