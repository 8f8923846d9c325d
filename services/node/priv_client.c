#include "priv_client.h"

#include <utlist.h>

#include "base/loop.h"
#include "base/pb.h"
#include "model/wire_error.h"
#include "settings/settings.h"

enum {
    CALL_TIMEOUT_MS = 60000,
    RECONNECT_MS = 50,
    RESPONSE_MAX = 512 * 1024
};

/* Their number is bounded by the VMs', each of which has at most a few. */
struct call {
    uint64_t serial;
    struct bytes packed;
    struct sock_fds fds;
    bool sent;
    struct watch deadline;
    priv_fn *fn;
    void *ctx;
    struct call *prev, *next;
};

static struct {
    int fd;
    uint64_t last_serial;
    struct call *calls;
    struct watch reading, retry;
    struct error last_failure;
    task_fn *reconnected;
} client = {.fd = -1};

static void pump(void *ctx);

static void finish(struct call *call, const Berth__Priv__Response *response, struct sock_fds *fds,
                   const struct error *err) {
    DL_DELETE(client.calls, call);
    watch_stop(&call->deadline);
    sock_fds_done(&call->fds);
    bytes_done(&call->packed);
    if (call->fn)
        call->fn(call->ctx, response, fds, err);
    free(call);
}

static void disconnect(void) {
    watch_stop(&client.reading);
    watch_stop(&client.retry);
    close_at(&client.fd);
    struct call *call;
    DL_FOREACH (client.calls, call)
        call->sent = false;
    watch_after(&client.retry, RECONNECT_MS, pump, NULL);
}

static void on_readable(void *ctx) {
    static uint8_t buffer[RESPONSE_MAX];
    AUTO(sock_fds_done) struct sock_fds fds = {0};
    ssize_t size = sock_receive(client.fd, buffer, sizeof buffer, &fds);
    if (size == -EAGAIN)
        return;
    AUTO_PB Berth__Priv__Response *response =
        size > 0 ? pb_unpack(&berth__priv__response__descriptor, buffer, size) : NULL;
    if (!response) {
        error_set(&client.last_failure, -ECONNRESET, "it closed the connection");
        disconnect();
        return;
    }
    struct call *call;
    struct error err;
    DL_SEARCH_SCALAR(client.calls, call, serial, response->serial);
    if (call && response->error && error_from_wire(&err, response->error) < 0)
        finish(call, NULL, NULL, &err);
    else if (call)
        finish(call, response, &fds, NULL);
}

static void pump(void *ctx) {
    watch_stop(&client.retry);
    if (client.fd < 0) {
        int fd = sock_connect(setting_text("priv.socket"), SOCK_SEQPACKET, &client.last_failure);
        if (fd < 0) {
            disconnect();
            return;
        }
        client.fd = fd;
        watch_fd(&client.reading, fd, EV_READ, on_readable, NULL);
        if (client.reconnected)
            loop_post(client.reconnected, NULL);
    }
    struct call *call;
    DL_FOREACH (client.calls, call) {
        ssize_t r = call->sent ? 0 : sock_send(client.fd, call->packed.data, call->packed.size, &call->fds);
        if (r == -EAGAIN)
            watch_fd(&client.retry, client.fd, EV_WRITE, pump, NULL);
        else if (r < 0)
            disconnect();
        if (r < 0)
            return;
        call->sent = true;
    }
}

static void on_deadline(void *call) {
    struct error err;
    error_set(&err, ERR_SERVICE_UNAVAILABLE, "berth-priv does not answer: %s",
              client.fd < 0 ? client.last_failure.message : "it is connected, but silent");
    finish(call, NULL, NULL, &err);
}

void priv_call(Berth__Priv__Request *request, struct sock_fds *fds, priv_fn *fn, void *ctx) {
    request->serial = ++client.last_serial;
    struct call *call = NEW(struct call);
    *call = (struct call){.serial = request->serial, .packed = pb_pack(&request->base), .fn = fn, .ctx = ctx};
    if (fds)
        call->fds = TAKE_AS(*fds, (struct sock_fds){0});
    DL_APPEND(client.calls, call);
    watch_after(&call->deadline, CALL_TIMEOUT_MS, on_deadline, call);
    pump(NULL);
}

void priv_launch(const struct machine_spec *spec, const struct strings *arguments, struct sock_fds *fds,
                 priv_fn *fn, void *ctx) {
    Berth__Priv__Launch request = BERTH__PRIV__LAUNCH__INIT;
    request.vm_id = (char *)spec->vm_id;
    request.image = (char *)spec->image;
    request.resources = (Berth__Resources *)spec->resources;
    request.background = spec->background;
    request.arguments = arguments->items;
    request.n_arguments = arguments->count;
    priv_call(PRIV_REQUEST(LAUNCH, launch, &request), fds, fn, ctx);
}

void priv_on_reconnect(task_fn *fn) {
    client.reconnected = fn;
}

void priv_forget(const void *ctx) {
    struct call *call;
    DL_FOREACH (client.calls, call)
        if (call->ctx == ctx)
            call->fn = NULL;
}
