#include "local_client.h"

#include <utlist.h>

#include "model/wire_error.h"
#include "service/local.h"
#include "settings/settings.h"

enum {
    CALL_TIMEOUT_MS = 60000,
    RECONNECT_MS = 50,
    RESPONSE_MAX = 512 * 1024
};

/* Their number is bounded by the VMs', each of which has at most a few. */
struct local_call {
    struct local_client *client;
    uint64_t serial;
    struct bytes packed;
    struct sock_fds fds;
    bool sent;
    struct watch deadline;
    local_fn *fn;
    void *ctx;
    struct local_call *prev, *next;
};

static void pump(void *arg);

static void finish(struct local_call *call, const void *response, struct sock_fds *fds,
                   const struct error *err) {
    DL_DELETE(call->client->calls, call);
    watch_stop(&call->deadline);
    sock_fds_done(&call->fds);
    bytes_done(&call->packed);
    if (call->fn)
        call->fn(call->ctx, response, fds, err);
    free(call);
}

static void disconnect(struct local_client *client) {
    watch_stop(&client->reading);
    watch_stop(&client->retry);
    close_at(&client->fd);
    struct local_call *call;
    DL_FOREACH (client->calls, call)
        call->sent = false;
    watch_after(&client->retry, RECONNECT_MS, pump, client);
}

static void on_readable(void *arg) {
    struct local_client *client = arg;
    static uint8_t buffer[RESPONSE_MAX];
    AUTO(sock_fds_done) struct sock_fds fds = {0};
    ssize_t size = sock_receive(client->fd, buffer, sizeof buffer, &fds);
    if (size == -EAGAIN)
        return;
    AUTO_PB Berth__LocalAnswer *answer =
        size > 0 ? pb_unpack(&berth__local_answer__descriptor, buffer, size) : NULL;
    AUTO_PB void *response = answer ? pb_unpack(client->response_type, buffer, size) : NULL;
    if (!response) {
        error_set(&client->last_failure, -ECONNRESET, "it closed the connection");
        disconnect(client);
        return;
    }
    struct local_call *call;
    struct error err;
    DL_SEARCH_SCALAR(client->calls, call, serial, answer->serial);
    if (call && answer->error && error_from_wire(&err, answer->error) < 0)
        finish(call, NULL, NULL, &err);
    else if (call)
        finish(call, response, &fds, NULL);
}

static void pump(void *arg) {
    struct local_client *client = arg;
    watch_stop(&client->retry);
    if (client->fd < 0) {
        int fd = sock_connect(setting_text(client->path_key), SOCK_SEQPACKET, &client->last_failure);
        if (fd < 0) {
            disconnect(client);
            return;
        }
        client->fd = fd;
        watch_fd(&client->reading, fd, EV_READ, on_readable, client);
        if (client->reconnected)
            loop_post(client->reconnected, NULL);
    }
    struct local_call *call;
    DL_FOREACH (client->calls, call) {
        ssize_t r = call->sent ? 0 : sock_send(client->fd, call->packed.data, call->packed.size, &call->fds);
        if (r == -EAGAIN)
            watch_fd(&client->retry, client->fd, EV_WRITE, pump, client);
        else if (r < 0)
            disconnect(client);
        if (r < 0)
            return;
        call->sent = true;
    }
}

static void on_deadline(void *call) {
    const struct local_client *client = ((struct local_call *)call)->client;
    struct error err;
    error_set(&err, ERR_SERVICE_UNAVAILABLE, "%s does not answer: %s", client->name,
              client->fd < 0 ? client->last_failure.message : "it is connected, but silent");
    finish(call, NULL, NULL, &err);
}

void local_call(struct local_client *client, ProtobufCMessage *request, struct sock_fds *fds, local_fn *fn,
                void *ctx) {
    *local_serial(request) = ++client->last_serial;
    struct local_call *call = NEW(struct local_call);
    *call = (struct local_call){client, client->last_serial, pb_pack(request), .fn = fn, .ctx = ctx};
    if (fds)
        call->fds = TAKE_AS(*fds, (struct sock_fds){0});
    DL_APPEND(client->calls, call);
    watch_after(&call->deadline, CALL_TIMEOUT_MS, on_deadline, call);
    pump(client);
}

void local_forget(struct local_client *client, const void *ctx) {
    struct local_call *call;
    DL_FOREACH (client->calls, call)
        if (call->ctx == ctx)
            call->fn = NULL;
}
