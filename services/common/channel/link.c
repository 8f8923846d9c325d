#include "channel/link.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/id.h"
#include "base/log.h"

enum {
    HELLO_RETRY_MS = 500,
    RECONNECT_MIN_MS = 5,
    RETRY_MAX_MS = 4000,
    /* A connection that has lasted this long clears the guest's record. */
    GOOD_CONDUCT_MS = 10000,
    READ_SIZE = 256 * 1024,
    OUTPUT_MAX = 16 << 20,
    /* Per GOOD_CONDUCT_MS. Honest guests waste only what was in flight on streams that have closed. */
    WASTE_MAX = 64 << 20,
    WASTE_PER_FRAME = 1024,
};

struct link {
    const struct link_handler *handler;
    void *ctx;
    int fd;
    struct evbuffer *in, *out;
    struct watch reading, writing, timer;
    uint64_t nonce;
    bool up, held;
    int64_t hello_wait_ms, reconnect_wait_ms, connected_at, waste_since;
    size_t waste;
    /* Freeing waits while a handler runs. */
    bool dispatching, freed;
};

static void on_connect_due(void *arg) {
    struct link *link = arg;
    if (!link->held)
        link->handler->connect(link->ctx);
}

static void hang_up(struct link *link) {
    watch_stop(&link->reading);
    watch_stop(&link->writing);
    watch_stop(&link->timer);
    close_at(&link->fd);
    (void)evbuffer_drain(link->in, evbuffer_get_length(link->in));
    (void)evbuffer_drain(link->out, evbuffer_get_length(link->out));
    link->up = false;
}

static void reconnect_later(struct link *link, const char *why) {
    log_debug("guest channel: %s", why);
    if (link->fd >= 0 && clock_monotonic_ms() - link->connected_at > GOOD_CONDUCT_MS)
        link->reconnect_wait_ms = 0;
    hang_up(link);
    watch_after(&link->timer, link->reconnect_wait_ms, on_connect_due, link);
    link->reconnect_wait_ms = MIN(MAX(link->reconnect_wait_ms * 2, RECONNECT_MIN_MS), RETRY_MAX_MS);
}

/* A broken socket is left for the reading side to find. */
static void flush(void *arg) {
    struct link *link = arg;
    if (link->held)
        return;
    if (evbuffer_write(link->out, link->fd) < 0 && errno != EAGAIN)
        (void)evbuffer_drain(link->out, evbuffer_get_length(link->out));
    if (evbuffer_get_length(link->out) == 0)
        watch_stop(&link->writing);
    else if (!watch_active(&link->writing))
        watch_fd(&link->writing, link->fd, EV_WRITE, flush, link);
}

static void on_hello_unanswered(void *arg) {
    struct link *link = arg;
    if (evbuffer_get_length(link->out) == 0) {
        frame_write_padding(link->out);
        frame_write_hello(link->out, link->nonce);
        flush(link);
    }
    link->hello_wait_ms = MIN(link->hello_wait_ms * 2, RETRY_MAX_MS);
    watch_after(&link->timer, link->hello_wait_ms, on_hello_unanswered, link);
}

/* True once the guest has wasted too much. */
static bool charge(struct link *link, size_t bytes) {
    int64_t now = clock_monotonic_ms();
    if (now - link->waste_since > GOOD_CONDUCT_MS) {
        link->waste_since = now;
        link->waste = 0;
    }
    return (link->waste += bytes) > WASTE_MAX;
}

/* NULL if the frame was in order. */
static const char *dispatch_guest(struct link *link, uint64_t nonce, const Berth__Guest__Frame *frame,
                                  size_t size) {
    if (nonce != link->nonce)
        return "a frame has the wrong nonce";
    if (!link->up) {
        if (frame->kind_case != BERTH__GUEST__FRAME__KIND_HELLO || frame->hello->version < 1)
            return "the guest did not say hello";
        if (frame->hello->version > CHANNEL_VERSION)
            return "the guest speaks a newer version of the protocol";
        link->up = true;
        watch_stop(&link->timer);
        link->handler->up(link->ctx);
        return NULL;
    }
    if (frame->kind_case == BERTH__GUEST__FRAME__KIND_PACKET &&
        link->handler->packet(link->ctx, frame->packet))
        return NULL;
    if (frame->kind_case == BERTH__GUEST__FRAME__KIND_ACTIVITY && link->handler->activity)
        link->handler->activity(link->ctx);
    return charge(link, size + WASTE_PER_FRAME) ? "the guest sends what nobody asked for" : NULL;
}

static const char *read_frames(struct link *link) {
    struct evbuffer_iovec space;
    if (evbuffer_reserve_space(link->in, READ_SIZE, &space, 1) != 1)
        abort();
    ssize_t got = recv(link->fd, space.iov_base, READ_SIZE, 0);
    space.iov_len = MAX(got, 0);
    (void)evbuffer_commit_space(link->in, &space, 1);
    if (got <= 0)
        return got < 0 && errno == EAGAIN ? NULL : "the VMM closed it";
    if (!link->up && !frame_seek(link->in, link->nonce))
        return charge(link, got) ? "the guest sends noise" : NULL;

    const char *fault = NULL;
    while (!fault && !link->freed) {
        uint64_t nonce;
        size_t before = evbuffer_get_length(link->in);
        AUTO_PB Berth__Guest__Frame *frame = NULL;
        enum frame_result result = frame_read(link->in, &nonce, &frame);
        if (result == FRAME_INCOMPLETE)
            break;
        fault = result == FRAME_DAMAGED
                    ? "a frame is damaged"
                    : dispatch_guest(link, nonce, frame, before - evbuffer_get_length(link->in));
    }
    return fault;
}

static void on_readable(void *arg) {
    struct link *link = arg;
    link->dispatching = true;
    const char *fault = read_frames(link);
    link->dispatching = false;
    if (link->freed)
        link_free(link);
    else if (fault)
        reconnect_later(link, fault);
}

void link_connected(void *arg, int fd) {
    struct link *link = arg;
    if (fd < 0) {
        reconnect_later(link, "cannot connect");
        return;
    }
    hang_up(link);
    link->fd = fd;
    link->connected_at = clock_monotonic_ms();
    link->hello_wait_ms = HELLO_RETRY_MS;
    random_fill(&link->nonce, sizeof link->nonce);
    if (!link->held)
        watch_fd(&link->reading, fd, EV_READ, on_readable, link);
    watch_after(&link->timer, link->hello_wait_ms, on_hello_unanswered, link);
    frame_write_hello(link->out, link->nonce);
    flush(link);
}

struct link *link_new(const struct link_handler *handler, void *ctx) {
    struct link *link = NEW(struct link);
    *link = (struct link){.handler = handler,
                          .ctx = ctx,
                          .fd = -1,
                          .in = checked(evbuffer_new()),
                          .out = checked(evbuffer_new())};
    watch_after(&link->timer, 0, on_connect_due, link);
    return link;
}

void link_free(struct link *link) {
    if (!link)
        return;
    link->freed = true;
    if (link->dispatching)
        return;
    hang_up(link);
    evbuffer_free(link->in);
    evbuffer_free(link->out);
    free(link);
}

bool link_send(struct link *link, const Berth__Packet *packet) {
    if (!link || !link->up || evbuffer_get_length(link->out) > OUTPUT_MAX ||
        !frame_write_packet(link->out, link->nonce, packet))
        return false;
    if (!watch_active(&link->writing))
        flush(link);
    return true;
}

void link_hold(struct link *link, bool held) {
    if (TAKE_AS(link->held, held) == held)
        return;
    if (held) {
        watch_stop(&link->reading);
        watch_stop(&link->writing);
    } else if (link->fd >= 0) {
        watch_fd(&link->reading, link->fd, EV_READ, on_readable, link);
        flush(link);
    } else {
        watch_after(&link->timer, 0, on_connect_due, link);
    }
}

void link_break(struct link *link) {
    assert(link->held);
    hang_up(link);
    link->reconnect_wait_ms = 0;
}

bool link_drained(const struct link *link) {
    int waiting = 0;
    return link->fd < 0 || ioctl(link->fd, SIOCOUTQ, &waiting) < 0 || waiting == 0;
}
