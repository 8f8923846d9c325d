#include "server.h"

#include "base/id.h"
#include "base/log.h"
#include "base/pb.h"
#include "jails.h"
#include "model/spec.h"
#include "model/wire_error.h"
#include "pool/pool.h"
#include "runtime.h"
#include "settings/settings.h"

enum {
    REQUEST_MAX = 64 * 1024,
    ARGUMENTS_MAX = 256,
    SEND_BUFFER = 4 << 20
};

/* One client at a time: a node agent that connects has replaced the one before. */
static struct {
    int listener, client;
    /* Counts clients, so that a late answer is not given to the next one. */
    uint64_t epoch;
    struct watch accepting, reading;
} server = {.client = -1};

struct pending {
    uint64_t epoch, serial;
};

static void drop_client(void) {
    watch_stop(&server.reading);
    close_at(&server.client);
    server.epoch++;
}

static void answer(struct pending *pending, Berth__Priv__Response *response, const struct sock_fds *fds) {
    response->serial = pending->serial;
    AUTO_BYTES struct bytes packed = pb_pack(&response->base);
    /* A client that is not reading starts again, rather than wait for an answer that was dropped. */
    if (pending->epoch == server.epoch && sock_send(server.client, packed.data, packed.size, fds) < 0)
        drop_client();
    free(pending);
}

static void finish(void *pending, const struct error *err) {
    Berth__Priv__Response response = BERTH__PRIV__RESPONSE__INIT;
    Berth__Error reason;
    if (err) {
        log_warning("%s", err->message);
        reason = wire_error(err);
        response.error = &reason;
    }
    answer(pending, &response, NULL);
}

/* On success the handler answers, now or later. */
typedef int handler_fn(const Berth__Priv__Request *request, const struct sock_fds *fds,
                       struct pending *pending, struct error *err);

static int handle_describe(const Berth__Priv__Request *request, const struct sock_fds *fds,
                           struct pending *pending, struct error *err) {
    Berth__Priv__Description description = BERTH__PRIV__DESCRIPTION__INIT;
    description.vmm_fingerprint = (char *)runtime_fingerprint();
    description.kvm = jails_have_kvm();
    description.vmm = (char *)runtime_vmm()->name;
    description.major = runtime_vmm()->version.major;
    description.minor = runtime_vmm()->version.minor;
    description.snapshot_format = runtime_vmm()->format;
    Berth__Priv__Response response = BERTH__PRIV__RESPONSE__INIT;
    response.description = &description;
    answer(pending, &response, NULL);
    return 0;
}

static int handle_list(const Berth__Priv__Request *request, const struct sock_fds *fds,
                       struct pending *pending, struct error *err) {
    AUTO(strings_done) struct strings ids = {0};
    jails_list(&ids);
    Berth__Priv__Response response = BERTH__PRIV__RESPONSE__INIT;
    response.vm_ids = ids.items;
    response.n_vm_ids = ids.count;
    answer(pending, &response, NULL);
    return 0;
}

static int check_vm_id(const char *id, struct error *err) {
    return id_valid(id, VM_ID_PREFIX) ? 0 : error_set(err, -EINVAL, "a VM's id is malformed");
}

static int handle_launch(const Berth__Priv__Request *request, const struct sock_fds *fds,
                         struct pending *pending, struct error *err) {
    const Berth__Priv__Launch *launch = request->launch;
    if (check_vm_id(launch->vm_id, err) < 0 || resources_check(launch->resources, err) < 0)
        return err->code;
    if ((*launch->image && !image_name_valid(launch->image)) || launch->n_arguments > ARGUMENTS_MAX ||
        fds->count == 0)
        return error_set(err, -EINVAL, "a launch request is malformed");
    return jail_launch(launch, fds, finish, pending, err);
}

static int handle_destroy(const Berth__Priv__Request *request, const struct sock_fds *fds,
                          struct pending *pending, struct error *err) {
    return check_vm_id(request->destroy->vm_id, err)
               ?: jail_destroy(request->destroy->vm_id, finish, pending, err);
}

static int handle_promote(const Berth__Priv__Request *request, const struct sock_fds *fds,
                          struct pending *pending, struct error *err) {
    if (check_vm_id(request->promote->vm_id, err) < 0 || jail_promote(request->promote->vm_id, err) < 0)
        return err->code;
    finish(pending, NULL);
    return 0;
}

static int handle_inspect(const Berth__Priv__Request *request, const struct sock_fds *fds,
                          struct pending *pending, struct error *err) {
    AUTO(sock_fds_done) struct sock_fds opened = {0};
    if (check_vm_id(request->inspect->vm_id, err) < 0 ||
        jail_inspect(request->inspect->vm_id, &opened, err) < 0)
        return err->code;
    answer(pending, &(Berth__Priv__Response)BERTH__PRIV__RESPONSE__INIT, &opened);
    return 0;
}

static int handle_sockets(const Berth__Priv__Request *request, const struct sock_fds *fds,
                          struct pending *pending, struct error *err) {
    AUTO(sock_fds_done) struct sock_fds opened = {0};
    if (check_vm_id(request->sockets->vm_id, err) < 0 ||
        jail_open_sockets(request->sockets->vm_id, &opened, err) < 0)
        return err->code;
    answer(pending, &(Berth__Priv__Response)BERTH__PRIV__RESPONSE__INIT, &opened);
    return 0;
}

static handler_fn *const HANDLERS[] = {
    [BERTH__PRIV__REQUEST__KIND_DESCRIBE] = handle_describe,
    [BERTH__PRIV__REQUEST__KIND_LIST] = handle_list,
    [BERTH__PRIV__REQUEST__KIND_LAUNCH] = handle_launch,
    [BERTH__PRIV__REQUEST__KIND_DESTROY] = handle_destroy,
    [BERTH__PRIV__REQUEST__KIND_PROMOTE] = handle_promote,
    [BERTH__PRIV__REQUEST__KIND_INSPECT] = handle_inspect,
    [BERTH__PRIV__REQUEST__KIND_SOCKETS] = handle_sockets,
};

static void dispatch_node(void *ctx) {
    static uint8_t buffer[REQUEST_MAX];
    AUTO(sock_fds_done) struct sock_fds fds = {0};
    ssize_t size = sock_receive(server.client, buffer, sizeof buffer, &fds);
    if (size == -EAGAIN)
        return;
    AUTO_PB Berth__Priv__Request *request =
        size > 0 ? pb_unpack(&berth__priv__request__descriptor, buffer, size) : NULL;
    if (!request) {
        drop_client();
        return;
    }
    struct pending *pending = xmemdup(&(struct pending){server.epoch, request->serial}, sizeof *pending);
    handler_fn *handler = (size_t)request->kind_case < COUNT(HANDLERS) ? HANDLERS[request->kind_case] : NULL;
    struct error err;
    if ((handler ? handler(request, &fds, pending, &err) : error_set(&err, -EINVAL, "unknown request")) < 0)
        finish(pending, &err);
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
    (void)setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &(int){SEND_BUFFER}, sizeof(int));
    server.client = TAKE_FD(fd);
    watch_fd(&server.reading, server.client, EV_READ, dispatch_node, NULL);
}

int server_start(struct error *err) {
    const char *path = setting_text("priv.socket");
    if ((server.listener = sock_listen(path, SOCK_SEQPACKET, err)) < 0)
        return err->code;
    if (chmod(path, 0600) < 0 || chown(path, setting_int("priv.node_uid"), 0) < 0)
        return error_errno(err, "cannot give %s to the node agent", path);
    watch_fd(&server.accepting, server.listener, EV_READ, on_incoming, NULL);
    return 0;
}
