#include "tunnel.h"

#include <sys/socket.h>

#include "guest.h"
#include "http/tls.h"
#include "upgraded.h"

/* Each direction ends by itself, as TCP's do. */
struct tunnel {
    struct bufferevent *socket;
    bool client_ended, told_guest, guest_ended;
};

static void tunnel_done(void *tunnel) {
    socket_close_gently(((struct tunnel *)tunnel)->socket);
}

static void pump(struct call *call) {
    struct tunnel *tunnel = call->state;
    if (!tunnel->told_guest)
        tunnel->told_guest =
            guest_send_buffer(call, bufferevent_get_input(tunnel->socket), tunnel->client_ended);
    if (!tunnel->client_ended)
        http_pace_reading(tunnel->socket);
}

static void on_readable(struct bufferevent *socket, void *call) {
    pump(call);
}

static void on_drained(struct bufferevent *socket, void *arg) {
    struct call *call = arg;
    guest_release(call);
    if (((struct tunnel *)call->state)->guest_ended)
        socket_end_output(socket);
}

static void on_socket_event(struct bufferevent *socket, short events, void *arg) {
    struct call *call = arg;
    if (!(events & BEV_EVENT_EOF) || !(events & BEV_EVENT_READING)) {
        call_end(call);
        return;
    }
    ((struct tunnel *)call->state)->client_ended = true;
    /* With TLS, libevent has stopped both directions. */
    (void)bufferevent_enable(socket, EV_WRITE);
    pump(call);
}

static void on_response(struct call *call, const Berth__Guest__Response *response) {
    struct tunnel *tunnel = call->state;
    if (response->kind_case != BERTH__GUEST__RESPONSE__KIND_DATA || tunnel->guest_ended) {
        call_end(call);
        return;
    }
    struct evbuffer *output = bufferevent_get_output(tunnel->socket);
    if (response->data->bytes.len > 0)
        (void)evbuffer_add(output, response->data->bytes.data, response->data->bytes.len);
    tunnel->guest_ended = response->data->last;
    stream_hold(call->stream, evbuffer_get_length(output) >= HTTP_BUFFER_FULL);
    if (evbuffer_get_length(output) == 0)
        on_drained(tunnel->socket, call);
}

/* A reset, so that the client cannot take a broken tunnel for one that ended. */
static void on_failed(struct call *call, const struct error *err) {
    struct tunnel *tunnel = call->state;
    if (err->code != ERR_SERVICE_UNAVAILABLE ||
        evbuffer_get_length(bufferevent_get_output(tunnel->socket)) == 0) {
        (void)setsockopt(bufferevent_getfd(tunnel->socket), SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                         sizeof(struct linger));
        socket_close_now(TAKE(tunnel->socket));
    }
    call_end(call);
}

void tunnel_begin(struct call *call, const char *protocol, struct evbuffer *first) {
    static const struct guest_handler HANDLER = {on_response, pump, on_failed};
    struct bufferevent *socket = socket_upgrade(TAKE(call->http), protocol);
    if (!socket) {
        call_end(call);
        return;
    }
    if (first)
        (void)evbuffer_add_buffer(bufferevent_get_output(socket), first);
    watch_stop(&call->timer);
    struct tunnel *tunnel = call_state(call, sizeof *tunnel, tunnel_done);
    tunnel->socket = socket;
    call->guest_handler = &HANDLER;
    call->listens = true;
    bufferevent_setcb(socket, on_readable, on_drained, on_socket_event, call);
    pump(call);
}

void tunnel_dial(struct call *call, const struct guest_handler *handler) {
    Berth__Guest__Connect connect = BERTH__GUEST__CONNECT__INIT;
    connect.port = call->port;
    guest_ask(call, handler, GUEST_REQUEST(CONNECT, connect, &connect));
}

void tunnel_fail(struct call *call, const struct error *err) {
    if (err->code == ERR_SERVICE_UNAVAILABLE)
        call_fail_as(call, 502, err);
    else
        call_fail(call, err);
}

static void on_dialled(struct call *call, const Berth__Guest__Response *response) {
    if (response->kind_case == BERTH__GUEST__RESPONSE__KIND_CONNECTED)
        tunnel_begin(call, "tcp", NULL);
    else
        guest_misbehaved(call);
}

void serve_connect(struct call *call) {
    static const struct guest_handler HANDLER = {.response = on_dialled, .failed = tunnel_fail};
    if (strcasecmp(http_header(call->http, "Upgrade") ?: "", "tcp") == 0)
        tunnel_dial(call, &HANDLER);
    else
        call_failf(call, ERR_INVALID_REQUEST,
                   "this route needs \"Connection: Upgrade\" and \"Upgrade: tcp\"");
}
