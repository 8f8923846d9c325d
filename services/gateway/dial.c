#include "dial.h"

#include <event2/http.h>
#include <netdb.h>

#include "base/loop.h"
#include "base/text.h"
#include "crypto/crypto.h"
#include "host/reach.h"
#include "model/wire_error.h"
#include "settings/settings.h"

DEFINE_CLEANUP(struct evhttp_uri, evhttp_uri_free)

enum {
    ATTEMPTS_MAX = 3,
    CONNECT_MS = 7000,
    PROXY_ANSWER_MS = 20000,
    PROXY_HEAD_MAX = 8192
};

struct attempt {
    struct dial_order order;
    struct addresses addresses;
    size_t next, tried;
    /* The last failure. */
    struct error err;
    int fd;
    bool by_proxy;
    char *head;
    size_t head_size;
    struct watch ready, deadline;
};

static struct {
    union socket_address address;
    /* A header line, or "". NULL without a proxy. */
    char *authorization;
} proxy;

int dial_prepare(struct error *err) {
    const char *url = setting_text("gateway.upstream_proxy");
    AUTO(evhttp_uri_free_at) struct evhttp_uri *uri = *url ? evhttp_uri_parse(url) : NULL;
    if (!*url)
        return 0;
    if (!uri || !evhttp_uri_get_host(uri) || strcasecmp(evhttp_uri_get_scheme(uri) ?: "", "http") != 0 ||
        evhttp_uri_get_port(uri) <= 0)
        return error_set(
            err, -EINVAL,
            "gateway.upstream_proxy must be http://HOST:PORT, or http://USER:PASSWORD@HOST:PORT");
    const char *given = evhttp_uri_get_host(uri), *user = evhttp_uri_get_userinfo(uri);
    AUTO_FREE char *host = xmemdup(given + (*given == '['), strcspn(given + (*given == '['), "]"));
    struct addrinfo *found;
    int r = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (r != 0)
        return error_set(err, -EINVAL, "gateway.upstream_proxy: cannot look %s up: %s", host,
                         gai_strerror(r));
    memcpy(&proxy.address, found->ai_addr, MIN(found->ai_addrlen, sizeof proxy.address));
    freeaddrinfo(found);
    proxy.address.v4.sin_port = htons(evhttp_uri_get_port(uri));
    size_t size;
    AUTO_FREE char *plain = checked(evhttp_uridecode(user ?: "", 0, &size));
    AUTO_FREE char *encoded = base64_encode(plain, size);
    proxy.authorization = user ? xasprintf("Proxy-Authorization: Basic %s\r\n", encoded) : xstrdup("");
    return 0;
}

bool dial_has_proxy(void) {
    return proxy.authorization;
}

static void stop(struct attempt *attempt) {
    watch_stop(&attempt->ready);
    watch_stop(&attempt->deadline);
}

static void finish(struct attempt *attempt, bool connected) {
    stop(attempt);
    if (!connected)
        close_at(&attempt->fd);
    attempt->order.done(
        attempt->order.ctx, attempt->fd,
        connected && attempt->addresses.count ? &attempt->addresses.items[MAX(attempt->next, 1) - 1] : NULL,
        connected ? NULL : &attempt->err);
    free(attempt->head);
    free(attempt);
}

static void try_next(struct attempt *attempt);

static void fail(struct attempt *attempt, const char *why) {
    stop(attempt);
    close_at(&attempt->fd);
    error_set(&attempt->err, ERR_SERVICE_UNAVAILABLE, "%s%s", attempt->by_proxy ? "the upstream proxy: " : "",
              why);
    if (attempt->by_proxy)
        finish(attempt, false);
    else
        try_next(attempt);
}

static void on_overdue(void *attempt) {
    fail(attempt, strerror(ETIMEDOUT));
}

/* What follows the head is the origin's, and must stay in the socket. */
static void on_proxy_answer(void *arg) {
    struct attempt *attempt = arg;
    char *room = attempt->head + attempt->head_size;
    ssize_t seen = recv(attempt->fd, room, PROXY_HEAD_MAX - attempt->head_size, MSG_PEEK);
    if (seen < 0 && errno == EAGAIN)
        return;
    const char *end = seen > 0 ? memmem(attempt->head, attempt->head_size + seen, "\r\n\r\n", 4) : NULL;
    ssize_t wanted = end ? end + 4 - room : seen;
    if (seen <= 0 || recv(attempt->fd, room, wanted, 0) != wanted) {
        fail(attempt, "it gave no answer");
        return;
    }
    attempt->head_size += wanted;
    long status =
        skip_prefix(attempt->head, "HTTP/1.") ? strtol(attempt->head + strlen("HTTP/1.x"), NULL, 10) : 0;
    char why[64];
    FORMAT(why, "it answered %ld", status);
    if (end && status / 100 == 2)
        finish(attempt, true);
    else if (end)
        fail(attempt, why);
}

static void ask_proxy(struct attempt *attempt) {
    struct authority target = authority_format(&attempt->order.host, attempt->order.port);
    AUTO_FREE char *request =
        xasprintf("CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n", target.text, target.text, proxy.authorization);
    if (send(attempt->fd, request, strlen(request), MSG_NOSIGNAL) != (ssize_t)strlen(request)) {
        fail(attempt, "it took no request");
        return;
    }
    attempt->head = xcalloc(PROXY_HEAD_MAX + 1, 1);
    watch_fd(&attempt->ready, attempt->fd, EV_READ, on_proxy_answer, attempt);
    watch_after(&attempt->deadline, PROXY_ANSWER_MS, on_overdue, attempt);
}

static void on_connected(void *arg) {
    struct attempt *attempt = arg;
    int problem = 0;
    (void)getsockopt(attempt->fd, SOL_SOCKET, SO_ERROR, &problem, &(socklen_t){sizeof problem});
    if (problem)
        fail(attempt, strerror(problem));
    else if (attempt->by_proxy)
        ask_proxy(attempt);
    else
        finish(attempt, true);
}

static void connect_to(struct attempt *attempt, union socket_address address) {
    attempt->tried++;
    attempt->fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (attempt->fd < 0 || (connect(attempt->fd, &address.any, sizeof address) < 0 && errno != EINPROGRESS)) {
        fail(attempt, strerror(errno));
        return;
    }
    watch_fd(&attempt->ready, attempt->fd, EV_WRITE, on_connected, attempt);
    watch_after(&attempt->deadline, CONNECT_MS, on_overdue, attempt);
}

static void try_next(struct attempt *attempt) {
    const struct dial_order *order = &attempt->order;
    struct error refusal;
    while (attempt->next < attempt->addresses.count && attempt->tried < ATTEMPTS_MAX) {
        const struct address *address = &attempt->addresses.items[attempt->next++];
        if (order->screen(order->ctx, address, attempt->tried ? &refusal : &attempt->err) == 0) {
            connect_to(attempt, address_with_port(*address, order->port));
            return;
        }
    }
    finish(attempt, false);
}

/* The proxy chooses among the addresses, so each must pass. */
static void try_proxy(struct attempt *attempt) {
    const struct dial_order *order = &attempt->order;
    int r = order->screen(order->ctx, NULL, &attempt->err);
    for (size_t i = 0; r == 0 && i < attempt->addresses.count; i++)
        r = order->screen(order->ctx, &attempt->addresses.items[i], &attempt->err);
    attempt->by_proxy = true;
    if (r < 0)
        finish(attempt, false);
    else
        connect_to(attempt, proxy.address);
}

static void on_resolved(void *arg, const struct addresses *addresses, const struct error *err) {
    struct attempt *attempt = arg;
    struct address *items = attempt->addresses.items;
    attempt->addresses = *addresses;
    for (size_t i = 1; i < addresses->count; i++)
        if (address_equal(items[i], attempt->order.preferred))
            items[i] = TAKE_AS(items[0], items[i]);
    if (err)
        attempt->err = *err;
    if (dial_has_proxy() && (err || !reach_is_listed(items[0])))
        try_proxy(attempt);
    else
        try_next(attempt);
}

void dial(const struct dial_order *order) {
    resolve(&order->host, on_resolved, xmemdup(&(struct attempt){*order, .fd = -1}, sizeof(struct attempt)));
}
