#include "resolver.h"

#include <arpa/nameser.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/loop.h"
#include "settings/settings.h"

enum {
    /* Of all sandboxes together. Each query needs one of DNS's 65,536 ids. */
    QUERIES_MAX = 16384,
    /* The second try waits twice as long. A guest's C library waits 5 s. */
    FIRST_TRY_MS = 1500,
    TRIES = 2,
    TICK_MS = 100,
    /* What crosses any network without fragments. */
    DATAGRAM_MAX = 1232
};

struct server_socket {
    int fd;
    struct watch reading, writing;
    struct server_socket *next;
};

struct query {
    resolver_fn *fn;
    void *ctx;
};

static struct {
    ares_channel channel;
    struct server_socket *sockets;
    size_t query_count;
    struct watch ticking;
} resolver;

static void on_readable(void *socket) {
    ares_process_fd(resolver.channel, ((struct server_socket *)socket)->fd, ARES_SOCKET_BAD);
}

static void on_writable(void *socket) {
    ares_process_fd(resolver.channel, ARES_SOCKET_BAD, ((struct server_socket *)socket)->fd);
}

static void on_tick(void *unused) {
    ares_process_fd(resolver.channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    if (resolver.query_count == 0)
        watch_stop(&resolver.ticking);
}

static void on_socket_state(void *unused, ares_socket_t fd, int reads, int writes) {
    struct server_socket *socket;
    LL_SEARCH_SCALAR(resolver.sockets, socket, fd, fd);
    if (!socket) {
        socket = NEW(struct server_socket);
        socket->fd = fd;
        LL_PREPEND(resolver.sockets, socket);
    }
    watch_stop(&socket->reading);
    watch_stop(&socket->writing);
    if (reads)
        watch_fd(&socket->reading, fd, EV_READ, on_readable, socket);
    if (writes)
        watch_fd(&socket->writing, fd, EV_WRITE, on_writable, socket);
    if (!reads && !writes) {
        LL_DELETE(resolver.sockets, socket);
        free(socket);
    }
}

int resolver_start(struct error *err) {
    const char *given = setting_text("gateway.resolver");
    struct ares_options options = {.flags = ARES_FLAG_EDNS,
                                   .ednspsz = DATAGRAM_MAX,
                                   .timeout = FIRST_TRY_MS,
                                   .tries = TRIES,
                                   .sock_state_cb = on_socket_state};
    int chosen =
        ARES_OPT_FLAGS | ARES_OPT_EDNSPSZ | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB;
#ifdef ARES_OPT_QUERY_CACHE
    /* With a lifetime of 0. By default it would keep every guest's answers, however many, for an hour. */
    chosen |= ARES_OPT_QUERY_CACHE;
#endif
    int status = ares_init_options(&resolver.channel, &options, chosen);
    if (status != ARES_SUCCESS)
        return error_set(err, -EIO, "cannot prepare to look names up: %s", ares_strerror(status));
    if (*given && ares_set_servers_ports_csv(resolver.channel, given) != ARES_SUCCESS)
        return error_set(err, -EINVAL, "gateway.resolver must be ADDRESS:PORT; \"%s\" is not", given);
    return 0;
}

static void on_answer(void *arg, int status, int timeouts, unsigned char *answer, int size) {
    AUTO_FREE struct query *query = arg;
    resolver.query_count--;
    query->fn(query->ctx, status, answer, size);
}

void resolver_query(const char *name, int type, resolver_fn *fn, void *ctx) {
    if (resolver.query_count == QUERIES_MAX) {
        fn(ctx, ARES_ENOMEM, NULL, 0);
        return;
    }
    resolver.query_count++;
    if (!watch_active(&resolver.ticking))
        watch_every(&resolver.ticking, TICK_MS, on_tick, NULL);
    ares_query(resolver.channel, name, ns_c_in, type, on_answer,
               xmemdup(&(struct query){fn, ctx}, sizeof(struct query)));
}
