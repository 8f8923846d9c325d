/* The HTTP API, at $BERTH_URL with $BERTH_API_KEY. $BERTH_CA_FILE has the roots to trust there. */
#pragma once

#include <curl/curl.h>

#include "base/id.h"
#include "base/loop.h"
#include "json/json.h"

/* The server could not be reached, or went away: the request may be worth repeating. */
#define ERR_UNREACHABLE (-ECONNRESET)

/* A program may set these before its first request. */
extern struct client_options {
    /* An abstract Unix socket and a key, in the place of those two variables. */
    const char *socket, *key;
    /* Is told of an operation that takes long. */
    void (*progress)(const char *format, ...) PRINTF(1, 2);
} client_options;

/* One request. It starts out zeroed, and keeps its connection when it is used again. */
struct request {
    CURL *curl;
    struct curl_slist *headers;
    /* The answer, unless the caller has set another CURLOPT_WRITEFUNCTION. */
    struct evbuffer *answer;
    char failure[CURL_ERROR_SIZE];
};
/* `body` may be NULL. */
int request_prepare(struct request *request, const char *method, const char *path, const json_t *body,
                    struct error *err);
void request_add_header(struct request *request, const char *format, ...) PRINTF(2, 3);
/* Whether a 2xx status has arrived. */
bool request_succeeded(const struct request *request);
/* Turns how a transfer ended into an error, or into its JSON. `out` may be NULL. */
int request_result(struct request *request, CURLcode code, json_t **out, struct error *err);
/* `size` is -1 if it is not known. */
void request_set_upload(struct request *request, curl_read_callback read, void *ctx, int64_t size);
/* Performs it, and passes a 2xx answer on in pieces until `take` returns anything but 0, which is then the
 * result. */
typedef int answer_fn(void *ctx, const void *data, size_t size, struct error *err);
int request_stream(struct request *request, answer_fn *take, void *ctx, struct error *err);
void request_done(struct request *request);

/* A whole call. Lifecycle calls wait for their operation, and a call that fails in passing is repeated
 * safely. */
int api(const char *method, const char *path, const json_t *body, json_t **out, struct error *err);
/* The same for a lifecycle call; it fails unless the operation succeeds. `*out` is set whenever one was
 * accepted. */
int api_operate(const char *method, const char *path, const json_t *body, json_t **out, struct error *err);
/* Its second half, for the answer to such a call, which it keeps up to date. */
int api_await(json_t *accepted, struct error *err);
/* Every item of a list. `path` has a query. */
int api_list(const char *path, json_t **out, struct error *err);

/*
 * From what a person has typed: a whole id, with or without "sbx_"; "sbx_" and at least four of its
 * characters; or a name. ERR_CONFLICT if it fits more than one, in any of these ways.
 */
int sandbox_resolve(const char *reference, struct id *out, struct error *err);
/* The same with "snap_", and a label for a name; a label of that sandbox's, unless it is NULL. */
int snapshot_resolve(const char *reference, const char *sandbox_id, struct id *out, struct error *err);
/* The latest refusals in its egress log, by host, as far as they can be read. The caller frees the object. */
json_t *sandbox_refusals(const char *sandbox_id);
