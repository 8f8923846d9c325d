#include "vsock.h"

#include "base/sock.h"
#include "base/text.h"
#include "channel/frame.h"

enum {
    ANSWER_MS = 30000,
    /* "OK 4294967295\n" */
    ANSWER_MAX = 14
};

void vsock_dial_cancel(struct vsock_dial *dial) {
    watch_stop(&dial->reading);
    watch_stop(&dial->deadline);
    if (TAKE(dial->connected))
        close_at(&dial->fd);
}

static void conclude(struct vsock_dial *dial, int fd) {
    connected_fn *connected = dial->connected;
    vsock_dial_cancel(dial);
    connected(dial->ctx, fd);
}

static void on_failed(void *dial) {
    conclude(dial, -1);
}

/* A byte at a time, since what follows the line is the guest's. */
static void on_readable(void *arg) {
    struct vsock_dial *dial = arg;
    char byte;
    ssize_t got;
    while ((got = recv(dial->fd, &byte, 1, 0)) == 1 && dial->heard < ANSWER_MAX &&
           (dial->heard >= 3 || byte == "OK "[dial->heard])) {
        dial->heard++;
        if (byte == '\n') {
            watch_stop(&dial->reading);
            conclude(dial, TAKE_FD(dial->fd));
            return;
        }
    }
    if (got >= 0 || errno != EAGAIN)
        on_failed(dial);
}

void vsock_dial(struct vsock_dial *dial, int fd, connected_fn *connected, void *ctx) {
    vsock_dial_cancel(dial);
    *dial = (struct vsock_dial){.fd = fd, .connected = connected, .ctx = ctx};
    char line[32];
    FORMAT(line, "CONNECT %d\n", CHANNEL_VSOCK_PORT);
    if (sock_send(fd, line, strlen(line), NULL) != (ssize_t)strlen(line)) {
        on_failed(dial);
        return;
    }
    watch_fd(&dial->reading, fd, EV_READ, on_readable, dial);
    watch_after(&dial->deadline, ANSWER_MS, on_failed, dial);
}
