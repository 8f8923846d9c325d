#include "service/local.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/text.h"
#include "model/wire_error.h"
#include "settings/settings.h"

enum {
    REQUEST_MAX = 80 * 1024,
    SEND_BUFFER = 4 << 20
};

static struct {
    const ProtobufCMessageDescriptor *type;
    local_handler_fn *handler;
    int listener, client;
    uint64_t epoch;
    struct watch accepting, reading;
} server = {.client = -1};

uint64_t *local_serial(const ProtobufCMessage *message) {
    assert(streq(message->descriptor->fields[0].name, "serial"));
    return (uint64_t *)((const char *)message + message->descriptor->fields[0].offset);
}

static void drop_client(void) {
    watch_stop(&server.reading);
    close_at(&server.client);
    server.epoch++;
}

void local_answer(struct local_ticket *ticket, ProtobufCMessage *response, const struct sock_fds *fds) {
    *local_serial(response) = ticket->serial;
    AUTO_BYTES struct bytes packed = pb_pack(response);
    /* A client that is not reading starts again, rather than wait for an answer that was dropped. */
    if (ticket->epoch == server.epoch && sock_send(server.client, packed.data, packed.size, fds) < 0)
        drop_client();
    free(ticket);
}

void local_finish(void *ticket, const struct error *err) {
    Berth__LocalAnswer response = BERTH__LOCAL_ANSWER__INIT;
    Berth__Error reason;
    if (err) {
        log_warning("%s", err->message);
        reason = wire_error(err);
        response.error = &reason;
    }
    local_answer(ticket, &response.base, NULL);
}

static void dispatch_node(void *ctx) {
    static uint8_t buffer[REQUEST_MAX];
    AUTO(sock_fds_done) struct sock_fds fds = {0};
    ssize_t size = sock_receive(server.client, buffer, sizeof buffer, &fds);
    if (size == -EAGAIN)
        return;
    AUTO_PB ProtobufCMessage *request = size > 0 ? pb_unpack(server.type, buffer, size) : NULL;
    if (!request) {
        drop_client();
        return;
    }
    struct local_ticket *ticket =
        xmemdup(&(struct local_ticket){server.epoch, *local_serial(request)}, sizeof *ticket);
    struct error err;
    if (server.handler(request, &fds, ticket, &err) < 0)
        local_finish(ticket, &err);
}

static void on_incoming(void *ctx) {
    AUTO_CLOSE int fd = accept4(server.listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    struct ucred peer;
    if (fd < 0 || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0)
        return;
    if (peer.uid != setting_int("priv.node_uid")) {
        log_warning("refused a connection from user %u", peer.uid);
        return;
    }
    drop_client();
    (void)setsockopt(fd, SOL_SOCKET, geteuid() == 0 ? SO_SNDBUFFORCE : SO_SNDBUF, &(int){SEND_BUFFER},
                     sizeof(int));
    server.client = TAKE_FD(fd);
    watch_fd(&server.reading, server.client, EV_READ, dispatch_node, NULL);
}

int local_serve(const char *path, const ProtobufCMessageDescriptor *type, local_handler_fn *handler,
                struct error *err) {
    server.type = type;
    server.handler = handler;
    if ((server.listener = sock_listen(path, SOCK_SEQPACKET, err)) < 0)
        return err->code;
    /* Only root can give a file away. */
    if (geteuid() == 0 ? chmod(path, 0600) < 0 || chown(path, setting_int("priv.node_uid"), 0) < 0
                       : chmod(path, 0666) < 0)
        return error_errno(err, "cannot give %s to the node agent", path);
    watch_fd(&server.accepting, server.listener, EV_READ, on_incoming, NULL);
    return 0;
}
