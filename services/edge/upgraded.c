#include "upgraded.h"

#include "base/loop.h"
#include "http/tls.h"

enum {
    FLUSH_MS = 600000,
    LINGER_MS = 5000,
    CLOSING_MAX = 1024
};

static size_t open_count, closing_count;

size_t upgraded_count(void) {
    return open_count;
}

struct bufferevent *socket_upgrade(struct http_request *request, const char *protocol) {
    struct bufferevent *socket = http_upgrade(request, protocol);
    open_count += !!socket;
    return socket;
}

void socket_close_now(struct bufferevent *socket) {
    open_count--;
    bufferevent_free(socket);
}

struct closing {
    struct bufferevent *socket;
    struct watch deadline;
    bool peer_ended;
};

static void closing_free(void *arg) {
    AUTO_FREE struct closing *closing = arg;
    closing_count--;
    watch_stop(&closing->deadline);
    socket_close_now(closing->socket);
}

/* Closing with input unread would reset the connection, and could destroy the last of the output. */
static void on_readable(struct bufferevent *socket, void *closing) {
    (void)evbuffer_drain(bufferevent_get_input(socket), SIZE_MAX);
}

static void on_flushed(struct bufferevent *socket, void *arg) {
    struct closing *closing = arg;
    socket_end_output(socket);
    watch_after(&closing->deadline, closing->peer_ended ? 0 : LINGER_MS, closing_free, closing);
}

static void on_event(struct bufferevent *socket, short events, void *arg) {
    struct closing *closing = arg;
    closing->peer_ended = true;
    if (!(events & BEV_EVENT_EOF) || evbuffer_get_length(bufferevent_get_output(socket)) == 0)
        closing_free(closing);
    else
        /* With TLS, libevent has stopped both directions. */
        (void)bufferevent_enable(socket, EV_WRITE);
}

void socket_close_gently(struct bufferevent *socket) {
    if (!socket)
        return;
    if (closing_count >= CLOSING_MAX) {
        socket_close_now(socket);
        return;
    }
    closing_count++;
    struct closing *closing = NEW(struct closing);
    closing->socket = socket;
    bufferevent_setcb(socket, on_readable, on_flushed, on_event, closing);
    on_readable(socket, closing);
    (void)bufferevent_enable(socket, EV_READ);
    watch_after(&closing->deadline, FLUSH_MS, closing_free, closing);
    if (evbuffer_get_length(bufferevent_get_output(socket)) == 0)
        on_flushed(socket, closing);
}
