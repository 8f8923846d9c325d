/*
 * An HTTP/1.1 server whose bodies stream in both directions.
 *
 * The handler gets a request once its headers are in, and owns it until it calls exactly one of
 * http_respond(), http_end(), http_abort() or http_upgrade(). If the client goes first, the request
 * stays valid and output is discarded. No function here calls back before it returns.
 */
#pragma once

#include <event2/bufferevent.h>
#include <openssl/types.h>
#include <sys/uio.h>

#include "base/loop.h"
#include "base/text.h"

enum {
    HTTP_HEAD_MAX = 32 * 1024,
    HTTP_HEADERS_MAX = 100,
    /* Unread body, or unsent output, at which the other side should wait. */
    HTTP_BUFFER_FULL = 256 * 1024,
};

struct http_header {
    char *name, *value;
};

struct http_request {
    const char *method;
    /* Still percent-encoded. `query` is empty if there is none. */
    char *path, *query;
    struct http_header headers[HTTP_HEADERS_MAX];
    size_t header_count;
    /* -1 if the body is chunked. */
    int64_t content_length;

    /* What has arrived of the body. Reading stops while it holds `body_room` bytes. */
    struct evbuffer *body;
    size_t body_room;
    bool body_complete;

    /* The handler may set these at any time. */
    void *ctx;
    task_fn *on_body;    /* more of the body, or its end, has arrived */
    task_fn *on_drained; /* all output has been sent */
    task_fn *on_gone;    /* the client has gone */
    /* Its response has no end of its own, and its client can resume it elsewhere. */
    bool is_resumable;

    /* The server's own. */
    struct http_connection *connection;
    struct evbuffer *response_headers;
    bool expects_continue, responding, chunked, omit_body, is_local, is_secure;
};

struct http_server {
    void (*on_request)(struct http_request *request);
    /* For a request that cannot be read. Only the functions that respond may be used. */
    void (*on_malformed)(struct http_request *request, int status, const char *why);
    size_t max_connections;
    /* Either may be NULL. With the second, a connection has TLS if its client begins with a handshake. */
    SSL_CTX *tls, *optional_tls;
    /* How many of the sockets that http_upgrade() gave away are still open. May be NULL. */
    size_t (*count_upgraded)(void);
    /* For an abstract Unix socket, which has no permissions. */
    bool own_user_only;

    struct http_connection *connections;
    bool closing;
    size_t connection_count;
    int listener;
    struct watch accepting;
};

void http_server_listen(struct http_server *server, int listener);
/* Serves the connections that have arrived, and takes no more. Each ends after its next response. */
void http_server_close(struct http_server *server);
/* Ends those that are idle or resumable. Returns how many others there are. */
size_t http_server_shed(struct http_server *server);
/* With the upgraded ones: what `max_connections` limits. */
size_t http_server_open_count(const struct http_server *server);
/* The output that waits for its clients, on all of this process's servers. */
size_t http_unsent_size(void);
/* Serves one connected socket, and takes it over. */
void http_server_adopt(struct http_server *server, int fd);

/* One that a program makes of itself. Its client never goes, and its output is discarded. */
struct http_request *http_request_local(const char *method, const char *target);

/* The first header of that name, in any letter case; or NULL. */
const char *http_header(const struct http_request *request, const char *name);
bool http_client_gone(const struct http_request *request);

/* Call when the body is wanted, and again after taking from it. */
void http_read_more(struct http_request *request);

/* Before the response begins. A value's control characters become spaces. */
void http_add_header(struct http_request *request, const char *name, const char *format, ...) PRINTF(3, 4);

void http_respond(struct http_request *request, int status, const char *type, const void *body, size_t size);

/* `type` may be NULL. A `length` of -1 is unknown. */
void http_begin(struct http_request *request, int status, const char *type, int64_t length);
void http_write(struct http_request *request, const void *data, size_t size);
void http_write_parts(struct http_request *request, const struct iovec *parts, size_t count);
bool http_output_full(const struct http_request *request);
void http_end(struct http_request *request);
/* Breaks the connection, so that the client cannot take a partial body for a whole one. */
void http_abort(struct http_request *request);

/* Answers 101 and hands over the connection, with no callbacks set; NULL if the client has gone. */
struct bufferevent *http_upgrade(struct http_request *request, const char *protocol);
/* Reads from such a connection while less than HTTP_BUFFER_FULL is unread. Call it whenever that changes. */
void http_pace_reading(struct bufferevent *socket);
