#include "tunnel.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "network/link.h"

/* Fewer than the streams, so that a port's visitors cannot lock its owner out. */
enum {
    TUNNELS_MAX = 768,
    CONNECT_MS = 10000,
    PENDING_FULL = 128 * 1024
};

/* Where a server may listen: on IPv4's loopback or everywhere, on IPv6's loopback, or on eth0 alone. */
enum {
    AT_LOOPBACK,
    AT_LOOPBACK_6,
    AT_ETH0,
    PLACE_COUNT
};

struct tunnel {
    struct stream *stream;
    uint16_t port;
    int place, fd;
    struct watch reading, writing, deadline;
    struct evbuffer *pending;
    bool connected, caller_ended, server_ended, shut;
};

static size_t tunnel_count;

static void tunnel_free(void *arg, const struct error *unused) {
    struct tunnel *tunnel = arg;
    watch_stop(&tunnel->reading);
    watch_stop(&tunnel->writing);
    watch_stop(&tunnel->deadline);
    close_at(&tunnel->fd);
    evbuffer_free(tunnel->pending);
    free(tunnel);
    tunnel_count--;
}

static void finish(struct tunnel *tunnel, const struct error *err) {
    respond_end(tunnel->stream, err);
    tunnel_free(tunnel, NULL);
}

static void fail(struct tunnel *tunnel, const char *why) {
    struct error err;
    error_set(&err, ERR_SERVICE_UNAVAILABLE, "port %u of the sandbox: %s", tunnel->port, why);
    finish(tunnel, &err);
}

static void on_readable(void *arg);
static void on_writable(void *arg);

/* Sets what is waited for. May free the tunnel. */
static void update(void *arg) {
    struct tunnel *tunnel = arg;
    size_t pending = evbuffer_get_length(tunnel->pending);
    stream_hold(tunnel->stream, pending >= MIN(stream_backlog_max(tunnel->stream), PENDING_FULL));
    if (!tunnel->connected)
        return;
    if (tunnel->caller_ended && pending == 0 && !TAKE_AS(tunnel->shut, true))
        (void)shutdown(tunnel->fd, SHUT_WR);
    if (tunnel->shut && tunnel->server_ended) {
        finish(tunnel, NULL);
        return;
    }
    if (tunnel->server_ended || !stream_writable(tunnel->stream))
        watch_stop(&tunnel->reading);
    else if (!watch_active(&tunnel->reading))
        watch_fd(&tunnel->reading, tunnel->fd, EV_READ, on_readable, tunnel);
    if (pending == 0)
        watch_stop(&tunnel->writing);
    else if (!watch_active(&tunnel->writing))
        watch_fd(&tunnel->writing, tunnel->fd, EV_WRITE, on_writable, tunnel);
}

static void on_readable(void *arg) {
    static uint8_t buffer[STREAM_CHUNK];
    struct tunnel *tunnel = arg;
    ssize_t got = read(tunnel->fd, buffer, stream_chunk(tunnel->stream));
    if (got < 0 && errno != EAGAIN && errno != EINTR) {
        fail(tunnel, strerror(errno));
        return;
    }
    if (got >= 0) {
        Berth__Guest__Data data = BERTH__GUEST__DATA__INIT;
        data.bytes = pb_bytes(buffer, got);
        data.last = tunnel->server_ended = got == 0;
        respond(tunnel->stream, GUEST_RESPONSE(DATA, data, &data));
    }
    update(tunnel);
}

/* A server may answer and close without reading everything. Its answer is still read. */
static void on_writable(void *arg) {
    struct tunnel *tunnel = arg;
    if (evbuffer_write(tunnel->pending, tunnel->fd) < 0 && errno != EAGAIN && errno != EINTR) {
        (void)evbuffer_drain(tunnel->pending, evbuffer_get_length(tunnel->pending));
        tunnel->caller_ended = true;
    }
    update(tunnel);
}

static void on_message(void *arg, const void *data, size_t size) {
    struct tunnel *tunnel = arg;
    AUTO_PB Berth__Guest__Request *request = pb_unpack(&berth__guest__request__descriptor, data, size);
    if (!request || request->kind_case != BERTH__GUEST__REQUEST__KIND_DATA) {
        fail(tunnel, "only data belongs on this stream");
        return;
    }
    if (!tunnel->caller_ended && request->data->bytes.len > 0)
        (void)evbuffer_add(tunnel->pending, request->data->bytes.data, request->data->bytes.len);
    tunnel->caller_ended |= request->data->last;
    update(tunnel);
}

static void dial(struct tunnel *tunnel);

static void on_dialled(void *arg) {
    struct tunnel *tunnel = arg;
    int problem = 0;
    watch_stop(&tunnel->writing);
    if (getsockopt(tunnel->fd, SOL_SOCKET, SO_ERROR, &problem, &(socklen_t){sizeof problem}) < 0 || problem) {
        dial(tunnel);
        return;
    }
    tunnel->connected = true;
    watch_stop(&tunnel->deadline);
    (void)setsockopt(tunnel->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    respond(tunnel->stream, GUEST_RESPONSE(CONNECTED, connected, PB_EMPTY));
    update(tunnel);
}

static void dial(struct tunnel *tunnel) {
    while (tunnel->place < PLACE_COUNT) {
        int place = tunnel->place++;
        struct sockaddr_in v4 = {
            AF_INET, htons(tunnel->port), {htonl(place == AT_ETH0 ? GUEST_ADDRESS : INADDR_LOOPBACK)}};
        struct sockaddr_in6 v6 = {AF_INET6, htons(tunnel->port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
        bool is_v6 = place == AT_LOOPBACK_6;
        close_at(&tunnel->fd);
        tunnel->fd = socket(is_v6 ? AF_INET6 : AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (connect(tunnel->fd, is_v6 ? (struct sockaddr *)&v6 : (struct sockaddr *)&v4,
                    is_v6 ? sizeof v6 : sizeof v4) == 0 ||
            errno == EINPROGRESS) {
            watch_fd(&tunnel->writing, tunnel->fd, EV_WRITE, on_dialled, tunnel);
            return;
        }
    }
    fail(tunnel, "nothing is listening");
}

static void on_deadline(void *tunnel) {
    fail(tunnel, "the server does not accept the connection");
}

int serve_connect(struct stream *stream, const Berth__Guest__Request *request, struct error *err) {
    static const struct stream_handler HANDLER = {on_message, update, tunnel_free};
    if (tunnel_count >= TUNNELS_MAX)
        return error_set(err, ERR_RATE_LIMITED, "the sandbox's ports already have %d connections",
                         TUNNELS_MAX);
    tunnel_count++;
    struct tunnel *tunnel = NEW(struct tunnel);
    *tunnel = (struct tunnel){
        .stream = stream, .port = request->connect->port, .fd = -1, .pending = checked(evbuffer_new())};
    stream_set_handler(stream, &HANDLER, tunnel);
    watch_after(&tunnel->deadline, CONNECT_MS, on_deadline, tunnel);
    dial(tunnel);
    return 0;
}
