#include "http/server.h"

#include <llhttp.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/ssl3.h>
#include <stdarg.h>
#include <unistd.h>
#include <utlist.h>

#include "base/clock.h"
#include "http/head.h"
#include "http/tls.h"

enum {
    IDLE_MS = 75000,
    /* For the whole head, so that trickling it does not help. */
    HEAD_MS = 10000,
    /* Between two pieces of a body that is wanted. */
    BODY_STALL_MS = 60000,
    WRITE_STALL_S = 600,
    /* Closing with input unread resets the connection, which can destroy the answer on its way. */
    LINGER_MS = 5000,
    /* Many clients read no answer until they have sent their whole body. */
    DISCARD_MS = 120000,
    BULK_READ = 224 * 1024,
    /* Of the requests behind the one that is being answered. */
    READ_AHEAD = 8 * 1024,
    /* Connections over the limit that may wait to be told so. */
    REFUSED_MAX = 64,
    ACCEPT_BATCH = 64,
    ACCEPT_PAUSE_MS = 100,
};

enum phase {
    /* `request` is being parsed, and is the server's. */
    PHASE_HEAD,
    /* `request` is the handler's. */
    PHASE_HANDLING,
    /* There is no request. Output drains, and input is discarded. */
    PHASE_CLOSING,
};

struct http_connection {
    struct http_server *server;
    struct bufferevent *socket;
    enum phase phase;
    struct http_request *request;
    llhttp_t parser;
    struct http_head head;
    bool started, keep_alive, is_http_1_0;
    int64_t discard_until;
    struct watch deadline, resume, first_byte;
    struct http_connection *prev, *next;
};

static size_t unsent_size;

size_t http_unsent_size(void) {
    return unsent_size;
}

static void count_unsent(struct evbuffer *output, const struct evbuffer_cb_info *change, void *unused) {
    unsent_size += change->n_added - change->n_deleted;
}

/* Its output no longer counts as the server's. */
static struct bufferevent *take_socket(struct http_connection *connection) {
    struct evbuffer *output = bufferevent_get_output(connection->socket);
    (void)evbuffer_remove_cb(output, count_unsent, NULL);
    unsent_size -= evbuffer_get_length(output);
    return TAKE(connection->socket);
}

static void request_free(struct http_request *request) {
    http_headers_done(request->headers, &request->header_count);
    free(request->path);
    free(request->query);
    evbuffer_free(request->body);
    evbuffer_free(request->response_headers);
    free(request);
}

static void connection_free(void *arg) {
    struct http_connection *connection = arg;
    struct http_request *request = connection->request;
    bool handling = connection->phase == PHASE_HANDLING;
    watch_stop(&connection->deadline);
    watch_stop(&connection->resume);
    watch_stop(&connection->first_byte);
    http_head_done(&connection->head);
    if (connection->socket)
        bufferevent_free(take_socket(connection));
    connection->server->connection_count--;
    DL_DELETE(connection->server->connections, connection);
    free(connection);
    if (!request)
        return;
    request->connection = NULL;
    if (!handling)
        request_free(request);
    else if (request->on_gone)
        request->on_gone(request->ctx);
}

static int on_target(llhttp_t *parser, const char *at, size_t size) {
    return http_head_add_target(&((struct http_connection *)parser->data)->head, at, size);
}

static int on_name(llhttp_t *parser, const char *at, size_t size) {
    return http_head_add_field(&((struct http_connection *)parser->data)->head, at, size);
}

static int on_field_end(llhttp_t *parser) {
    return http_head_add_field(&((struct http_connection *)parser->data)->head, "", 1);
}

static int on_head_complete(llhttp_t *parser) {
    struct http_connection *connection = parser->data;
    struct http_request *request = connection->request;
    request->method = llhttp_method_name(parser->method);
    request->content_length =
        parser->flags & F_CHUNKED ? -1 : (int64_t)MIN(parser->content_length, INT64_MAX);
    request->omit_body = parser->method == HTTP_HEAD;
    connection->keep_alive = llhttp_should_keep_alive(parser);
    connection->is_http_1_0 = parser->http_major == 1 && parser->http_minor == 0;
    if (parser->http_major != 1)
        return http_head_refuse(&connection->head, 505, "only HTTP/1.0 and HTTP/1.1 are spoken here");
    return http_head_finish(&connection->head, request);
}

static int on_body(llhttp_t *parser, const char *at, size_t size) {
    return evbuffer_add(((struct http_connection *)parser->data)->request->body, at, size);
}

static int on_message_complete(llhttp_t *parser) {
    ((struct http_connection *)parser->data)->request->body_complete = true;
    return HPE_PAUSED;
}

static struct http_request *request_new(struct http_connection *connection) {
    struct http_request *request = NEW(struct http_request);
    request->connection = connection;
    request->body = checked(evbuffer_new());
    request->response_headers = checked(evbuffer_new());
    request->body_room = HTTP_BUFFER_FULL;
    request->is_secure = connection && socket_is_secure(connection->socket);
    return request;
}

struct http_request *http_request_local(const char *method, const char *target) {
    struct http_request *request = request_new(NULL);
    request->method = method;
    request->path = xmemdup(target, strcspn(target, "?"));
    request->query = xstrdup((strchr(target, '?') ?: "?") + 1);
    request->body_complete = request->is_local = true;
    return request;
}

static void await_request(struct http_connection *connection) {
    static const llhttp_settings_t SETTINGS = {.on_url = on_target,
                                               .on_header_field = on_name,
                                               .on_header_field_complete = on_field_end,
                                               .on_header_value = on_name,
                                               .on_header_value_complete = on_field_end,
                                               .on_headers_complete = on_head_complete,
                                               .on_body = on_body,
                                               .on_message_complete = on_message_complete};
    llhttp_init(&connection->parser, HTTP_REQUEST, &SETTINGS);
    connection->parser.data = connection;
    http_head_done(&connection->head);
    connection->phase = PHASE_HEAD;
    connection->started = false;
    DL_DELETE(connection->server->connections, connection);
    DL_APPEND(connection->server->connections, connection);
    connection->request = request_new(connection);
    watch_after(&connection->deadline, IDLE_MS, connection_free, connection);
}

static void refuse(struct http_connection *connection, int status, const char *why) {
    watch_stop(&connection->deadline);
    connection->phase = PHASE_HANDLING;
    connection->keep_alive = false;
    connection->server->on_malformed(connection->request, status, why);
}

static void on_head_deadline(void *connection) {
    refuse(connection, 408, "the request's head took too long to arrive");
}

/* A watermark will not do: libevent calls back without end for as long as the input is above one. */
static void read_up_to(struct bufferevent *socket, size_t limit) {
    bool wanted = evbuffer_get_length(bufferevent_get_input(socket)) < limit;
    if (wanted != !!(bufferevent_get_enabled(socket) & EV_READ))
        (void)(wanted ? bufferevent_enable : bufferevent_disable)(socket, EV_READ);
}

void http_pace_reading(struct bufferevent *socket) {
    read_up_to(socket, HTTP_BUFFER_FULL);
}

static bool takes_bulk(const struct http_connection *connection) {
    return connection->phase == PHASE_CLOSING ||
           (connection->phase == PHASE_HANDLING && !connection->request->body_complete);
}

static void pace(const struct http_connection *connection) {
    read_up_to(connection->socket, takes_bulk(connection) ? HTTP_BUFFER_FULL : READ_AHEAD);
}

/* Feeds the parser what there is room for. False if the input is not HTTP. */
static bool parse(struct http_connection *connection) {
    struct evbuffer *input = bufferevent_get_input(connection->socket);
    struct http_request *request = connection->request;
    while (!request->body_complete && evbuffer_get_length(request->body) < request->body_room &&
           evbuffer_get_length(input) > 0) {
        size_t size = evbuffer_get_contiguous_space(input) ?: evbuffer_get_length(input);
        const char *data = (const char *)evbuffer_pullup(input, (ev_ssize_t)size);
        if (http_head_scan(&connection->head, data, size) < 0)
            return false;
        llhttp_errno_t result = llhttp_execute(&connection->parser, data, size);
        if (result == HPE_PAUSED)
            size = llhttp_get_error_pos(&connection->parser) - data;
        else if (result != HPE_OK)
            return false;
        (void)evbuffer_drain(input, size);
    }
    pace(connection);
    return true;
}

static void advance_head(struct http_connection *connection) {
    if (!connection->started)
        watch_after(&connection->deadline, HEAD_MS, on_head_deadline, connection);
    connection->started = true;
    if (!parse(connection)) {
        AUTO_FREE char *why = xasprintf("malformed HTTP: %s", llhttp_get_error_reason(&connection->parser));
        refuse(connection, connection->head.status ?: 400, connection->head.refusal ?: why);
    } else if (connection->head.complete) {
        watch_stop(&connection->deadline);
        connection->phase = PHASE_HANDLING;
        connection->server->on_request(connection->request);
    }
}

static void advance_body(struct http_connection *connection) {
    struct http_request *request = connection->request;
    size_t before = evbuffer_get_length(request->body);
    if (request->body_complete)
        return;
    if (!parse(connection)) {
        connection_free(connection);
        return;
    }
    bool waiting = !request->body_complete && evbuffer_get_length(request->body) < request->body_room;
    if (waiting)
        watch_after(&connection->deadline, BODY_STALL_MS, connection_free, connection);
    else
        watch_stop(&connection->deadline);
    if (request->on_body && (request->body_complete || evbuffer_get_length(request->body) > before))
        request->on_body(request->ctx);
}

static void discard(struct http_connection *connection) {
    (void)evbuffer_drain(bufferevent_get_input(connection->socket), SIZE_MAX);
    pace(connection);
    if (watch_active(&connection->deadline) && clock_monotonic_ms() < connection->discard_until)
        watch_after(&connection->deadline, LINGER_MS, connection_free, connection);
}

static void advance(void *arg) {
    struct http_connection *connection = arg;
    struct evbuffer *input = bufferevent_get_input(connection->socket);
    if (connection->phase == PHASE_CLOSING)
        discard(connection);
    else if (connection->phase == PHASE_HANDLING)
        advance_body(connection);
    else if (evbuffer_get_length(input) > 0)
        advance_head(connection);
}

/* libevent reads 4 KiB a turn of the loop, which is most of what an upload would cost. It still finds the
 * end. */
static void read_rest(struct bufferevent *socket) {
    struct evbuffer *input = bufferevent_get_input(socket);
    struct evbuffer_iovec space;
    if (evbuffer_get_length(input) < 4 * KIB || socket_is_secure(socket) ||
        evbuffer_unfreeze(input, false) < 0)
        return;
    if (evbuffer_reserve_space(input, BULK_READ, &space, 1) == 1) {
        ssize_t got = recv(bufferevent_getfd(socket), space.iov_base, BULK_READ, 0);
        space.iov_len = MAX(got, 0);
        (void)evbuffer_commit_space(input, &space, 1);
    }
    (void)evbuffer_freeze(input, false);
}

static void on_readable(struct bufferevent *socket, void *arg) {
    struct http_connection *connection = arg;
    if (takes_bulk(connection))
        read_rest(socket);
    pace(connection);
    /* A client that sends requests and reads no answers waits until it does. */
    if (connection->phase != PHASE_HEAD || evbuffer_get_length(bufferevent_get_output(socket)) == 0)
        advance(connection);
}

static void on_written(struct bufferevent *socket, void *arg) {
    struct http_connection *connection = arg;
    if (connection->phase == PHASE_HANDLING) {
        if (connection->request->on_drained)
            connection->request->on_drained(connection->request->ctx);
        return;
    }
    if (connection->phase == PHASE_CLOSING)
        socket_end_output(socket);
    watch_after(&connection->deadline, connection->phase == PHASE_CLOSING ? LINGER_MS : IDLE_MS,
                connection_free, connection);
    advance(connection);
}

static void on_socket_event(struct bufferevent *socket, short events, void *connection) {
    if (!(events & BEV_EVENT_CONNECTED))
        connection_free(connection);
}

static bool is_idle(const struct http_connection *connection) {
    return connection->phase == PHASE_HEAD && !connection->started &&
           evbuffer_get_length(bufferevent_get_input(connection->socket)) == 0 &&
           evbuffer_get_length(bufferevent_get_output(connection->socket)) == 0;
}

static bool only_lingers(const struct http_connection *connection) {
    return connection->phase == PHASE_CLOSING &&
           evbuffer_get_length(bufferevent_get_output(connection->socket)) == 0;
}

size_t http_server_open_count(const struct http_server *server) {
    return server->connection_count + (server->count_upgraded ? server->count_upgraded() : 0);
}

/* Connections are listed in the order in which they began to wait for a request. */
static bool close_longest_idle(const struct http_connection *newest) {
    for (struct http_connection *other = newest->server->connections; other != newest; other = other->next) {
        if (is_idle(other) || only_lingers(other)) {
            connection_free(other);
            return true;
        }
    }
    return false;
}

/* It is not read from yet. */
static void attach_socket(struct http_connection *connection, SSL_CTX *tls, int fd) {
    connection->socket = socket_accept(tls, fd);
    checked(evbuffer_add_cb(bufferevent_get_output(connection->socket), count_unsent, NULL));
    bufferevent_setcb(connection->socket, on_readable, on_written, on_socket_event, connection);
    (void)bufferevent_set_max_single_write(connection->socket, HTTP_BUFFER_FULL);
    (void)bufferevent_set_timeouts(connection->socket, NULL, &(struct timeval){.tv_sec = WRITE_STALL_S});
}

/* No HTTP method starts with the byte that a TLS handshake does. */
static void on_first_byte(void *arg) {
    struct http_connection *connection = arg;
    int fd = bufferevent_getfd(connection->socket);
    uint8_t first = 0;
    if (recv(fd, &first, 1, MSG_PEEK) < 0 && errno == EAGAIN)
        return;
    watch_stop(&connection->first_byte);
    if (first == SSL3_RT_HANDSHAKE && connection->phase == PHASE_HEAD) {
        (void)bufferevent_setfd(connection->socket, -1);
        bufferevent_free(take_socket(connection));
        attach_socket(connection, connection->server->optional_tls, fd);
        connection->request->is_secure = true;
    }
    (void)bufferevent_enable(connection->socket, EV_READ);
}

void http_server_adopt(struct http_server *server, int fd) {
    struct http_connection *connection = NEW(struct http_connection);
    connection->server = server;
    attach_socket(connection, server->tls, fd);
    DL_APPEND(server->connections, connection);
    (void)setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    (void)setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    if (server->optional_tls)
        watch_fd(&connection->first_byte, fd, EV_READ, on_first_byte, connection);
    else
        (void)bufferevent_enable(connection->socket, EV_READ);
    await_request(connection);
    server->connection_count++;
    while (http_server_open_count(server) > server->max_connections && close_longest_idle(connection))
        continue;
    size_t count = http_server_open_count(server);
    if (count <= server->max_connections)
        return;
    /* With TLS an answer would have to wait for a handshake that may never come. */
    if (server->tls || count > server->max_connections + REFUSED_MAX)
        connection_free(connection);
    else
        refuse(connection, 503, "the server has too many open connections");
}

static void resume_accepting(void *server) {
    http_server_listen(server, ((struct http_server *)server)->listener);
}

static bool is_own_user(int fd) {
    struct ucred peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
           peer.uid == geteuid();
}

static void on_incoming(void *arg) {
    struct http_server *server = arg;
    for (int i = 0; i < ACCEPT_BATCH; i++) {
        int fd = accept4(server->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0 && (errno == EMFILE || errno == ENFILE))
            watch_after(&server->accepting, ACCEPT_PAUSE_MS, resume_accepting, server);
        if (fd < 0)
            return;
        if (server->own_user_only && !is_own_user(fd))
            close_at(&fd);
        else
            http_server_adopt(server, fd);
    }
}

void http_server_listen(struct http_server *server, int listener) {
    server->listener = listener;
    watch_fd(&server->accepting, listener, EV_READ, on_incoming, server);
}

void http_server_close(struct http_server *server) {
    if (TAKE_AS(server->closing, true) || !watch_active(&server->accepting))
        return;
    for (size_t before = SIZE_MAX; before != server->connection_count;) {
        before = server->connection_count;
        on_incoming(server);
    }
    watch_stop(&server->accepting);
    close_at(&server->listener);
}

size_t http_server_shed(struct http_server *server) {
    struct http_connection *connection, *next;
    DL_FOREACH_SAFE (server->connections, connection, next) {
        /* Later, since a handler that is told may end other connections. */
        if (is_idle(connection) || (connection->phase == PHASE_HANDLING && connection->request->is_resumable))
            watch_after(&connection->deadline, 0, connection_free, connection);
    }
    return server->connection_count;
}

bool http_client_gone(const struct http_request *request) {
    return !request->connection && !request->is_local;
}

static struct evbuffer *output(const struct http_request *request) {
    return bufferevent_get_output(request->connection->socket);
}

void http_read_more(struct http_request *request) {
    if (!request->connection || request->body_complete)
        return;
    if (TAKE_AS(request->expects_continue, false) && !request->responding)
        (void)evbuffer_add_printf(output(request), "HTTP/1.1 100 Continue\r\n\r\n");
    watch_after(&request->connection->resume, 0, advance, request->connection);
}

void http_add_header(struct http_request *request, const char *name, const char *format, ...) {
    AUTO_FREE char *value = NULL;
    va_list args;
    va_start(args, format);
    if (vasprintf(&value, format, args) < 0)
        abort();
    va_end(args);
    for (char *c = value; *c; c++)
        if ((uint8_t)*c < ' ' || *c == 0x7f)
            *c = ' ';
    (void)evbuffer_add_printf(request->response_headers, "%s: %s\r\n", name, value);
}

static void write_head(struct http_request *request, int status) {
    (void)evbuffer_add_printf(output(request), "HTTP/1.1 %d %s\r\n", status, http_reason(status));
    (void)evbuffer_add_buffer(output(request), request->response_headers);
    (void)evbuffer_add(output(request), "\r\n", 2);
}

void http_begin(struct http_request *request, int status, const char *type, int64_t length) {
    struct http_connection *connection = request->connection;
    request->responding = true;
    if (!connection)
        return;
    bool has_body = status != 204 && status != 304;
    request->omit_body |= !has_body;
    request->chunked = length < 0 && has_body && !connection->is_http_1_0;
    /* An endless response to HEAD has nothing else to end it. */
    if (!request->body_complete || connection->is_http_1_0 || connection->server->closing ||
        (request->chunked && request->omit_body))
        connection->keep_alive = false;

    if (type)
        http_add_header(request, "Content-Type", "%s", type);
    if (request->chunked)
        http_add_header(request, "Transfer-Encoding", "chunked");
    else if (length >= 0 && has_body)
        http_add_header(request, "Content-Length", "%jd", (intmax_t)length);
    if (!connection->keep_alive)
        http_add_header(request, "Connection", "close");
    write_head(request, status);
}

void http_write_parts(struct http_request *request, const struct iovec *parts, size_t count) {
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += parts[i].iov_len;
    if (!request->connection || request->omit_body || size == 0)
        return;
    if (request->chunked)
        (void)evbuffer_add_printf(output(request), "%zx\r\n", size);
    for (size_t i = 0; i < count; i++)
        (void)evbuffer_add(output(request), parts[i].iov_base, parts[i].iov_len);
    if (request->chunked)
        (void)evbuffer_add(output(request), "\r\n", 2);
}

void http_write(struct http_request *request, const void *data, size_t size) {
    http_write_parts(request, &(struct iovec){(void *)data, size}, 1);
}

bool http_output_full(const struct http_request *request) {
    return request->connection && evbuffer_get_length(output(request)) >= HTTP_BUFFER_FULL;
}

static void on_flushed_already(void *arg) {
    struct http_connection *connection = arg;
    on_written(connection->socket, connection);
}

void http_end(struct http_request *request) {
    struct http_connection *connection = request->connection;
    if (connection && request->chunked && !request->omit_body)
        (void)evbuffer_add(output(request), "0\r\n\r\n", 5);
    request_free(request);
    if (!connection)
        return;
    connection->request = NULL;
    connection->phase = PHASE_CLOSING;
    connection->discard_until = clock_monotonic_ms() + DISCARD_MS;
    if (connection->keep_alive)
        await_request(connection);
    /* on_written() goes on from here; until then only the write timeout applies. */
    watch_stop(&connection->deadline);
    watch_stop(&connection->resume);
    if (evbuffer_get_length(bufferevent_get_output(connection->socket)) == 0)
        watch_after(&connection->resume, 0, on_flushed_already, connection);
}

void http_respond(struct http_request *request, int status, const char *type, const void *body, size_t size) {
    http_begin(request, status, type, (int64_t)size);
    http_write(request, body, size);
    http_end(request);
}

void http_abort(struct http_request *request) {
    if (request->connection) {
        request->connection->request = NULL;
        connection_free(request->connection);
    }
    request_free(request);
}

struct bufferevent *http_upgrade(struct http_request *request, const char *protocol) {
    struct bufferevent *socket = NULL;
    if (request->connection) {
        http_add_header(request, "Connection", "Upgrade");
        http_add_header(request, "Upgrade", "%s", protocol);
        write_head(request, 101);
        socket = take_socket(request->connection);
        bufferevent_setcb(socket, NULL, NULL, NULL, NULL);
        http_pace_reading(socket);
    }
    http_abort(request);
    return socket;
}
