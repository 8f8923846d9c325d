#include "server.h"

#include "base/id.h"
#include "base/pb.h"
#include "jails.h"
#include "model/spec.h"
#include "pool/pool.h"
#include "runtime.h"
#include "service/local.h"
#include "service/metrics.h"
#include "settings/settings.h"

enum {
    ARGUMENTS_MAX = 256
};

/* On success the handler answers, now or later. */
typedef int handler_fn(const Berth__Priv__Request *request, const struct sock_fds *fds,
                       struct local_ticket *ticket, struct error *err);

static int handle_describe(const Berth__Priv__Request *request, const struct sock_fds *fds,
                           struct local_ticket *ticket, struct error *err) {
    Berth__Priv__Description description = BERTH__PRIV__DESCRIPTION__INIT;
    description.vmm_fingerprint = (char *)runtime_fingerprint();
    description.kvm = jails_have_kvm();
    description.vmm = (char *)runtime_vmm()->name;
    description.major = runtime_vmm()->version.major;
    description.minor = runtime_vmm()->version.minor;
    description.snapshot_format = runtime_vmm()->format;
    Berth__Priv__Response response = BERTH__PRIV__RESPONSE__INIT;
    response.description = &description;
    local_answer(ticket, &response.base, NULL);
    return 0;
}

static int handle_list(const Berth__Priv__Request *request, const struct sock_fds *fds,
                       struct local_ticket *ticket, struct error *err) {
    AUTO(strings_done) struct strings ids = {0};
    jails_list(&ids);
    Berth__Priv__Response response = BERTH__PRIV__RESPONSE__INIT;
    response.vm_ids = ids.items;
    response.n_vm_ids = ids.count;
    local_answer(ticket, &response.base, NULL);
    return 0;
}

static int handle_measure(const Berth__Priv__Request *request, const struct sock_fds *fds,
                          struct local_ticket *ticket, struct error *err) {
    AUTO(strings_done) struct strings ids = {0};
    AUTO_BUFFER struct evbuffer *text = checked(evbuffer_new());
    jails_list(&ids);
    metric_set(METRIC_JAILS, "", (double)ids.count);
    metrics_write(text);
    (void)evbuffer_add(text, "", 1);
    Berth__Priv__Response response = BERTH__PRIV__RESPONSE__INIT;
    response.metrics = checked(evbuffer_pullup(text, -1));
    local_answer(ticket, &response.base, NULL);
    return 0;
}

static int check_vm_id(const char *id, struct error *err) {
    return id_valid(id, VM_ID_PREFIX) ? 0 : error_set(err, -EINVAL, "a VM's id is malformed");
}

static int handle_launch(const Berth__Priv__Request *request, const struct sock_fds *fds,
                         struct local_ticket *ticket, struct error *err) {
    const Berth__Priv__Launch *launch = request->launch;
    if (check_vm_id(launch->vm_id, err) < 0 || resources_check(launch->resources, err) < 0)
        return err->code;
    if ((*launch->image && !image_name_valid(launch->image)) || launch->n_arguments > ARGUMENTS_MAX ||
        fds->count == 0)
        return error_set(err, -EINVAL, "a launch request is malformed");
    return jail_launch(launch, fds, local_finish, ticket, err);
}

static int handle_destroy(const Berth__Priv__Request *request, const struct sock_fds *fds,
                          struct local_ticket *ticket, struct error *err) {
    return check_vm_id(request->destroy->vm_id, err)
               ?: jail_destroy(request->destroy->vm_id, local_finish, ticket, err);
}

static int handle_promote(const Berth__Priv__Request *request, const struct sock_fds *fds,
                          struct local_ticket *ticket, struct error *err) {
    if (check_vm_id(request->promote->vm_id, err) < 0 || jail_promote(request->promote->vm_id, err) < 0)
        return err->code;
    local_finish(ticket, NULL);
    return 0;
}

static int answer_with_files(int (*open_files)(const char *vm_id, struct sock_fds *out, struct error *err),
                             const Berth__Priv__JailRef *jail, struct local_ticket *ticket,
                             struct error *err) {
    AUTO(sock_fds_done) struct sock_fds opened = {0};
    Berth__Priv__Response response = BERTH__PRIV__RESPONSE__INIT;
    if (check_vm_id(jail->vm_id, err) < 0 || open_files(jail->vm_id, &opened, err) < 0)
        return err->code;
    local_answer(ticket, &response.base, &opened);
    return 0;
}

static int handle_inspect(const Berth__Priv__Request *request, const struct sock_fds *fds,
                          struct local_ticket *ticket, struct error *err) {
    return answer_with_files(jail_inspect, request->inspect, ticket, err);
}

static int handle_sockets(const Berth__Priv__Request *request, const struct sock_fds *fds,
                          struct local_ticket *ticket, struct error *err) {
    return answer_with_files(jail_open_sockets, request->sockets, ticket, err);
}

static int handle_listen(const Berth__Priv__Request *request, const struct sock_fds *fds,
                         struct local_ticket *ticket, struct error *err) {
    return answer_with_files(jail_listen, request->listen, ticket, err);
}

static handler_fn *const HANDLERS[] = {
    [BERTH__PRIV__REQUEST__KIND_DESCRIBE] = handle_describe,
    [BERTH__PRIV__REQUEST__KIND_LIST] = handle_list,
    [BERTH__PRIV__REQUEST__KIND_LAUNCH] = handle_launch,
    [BERTH__PRIV__REQUEST__KIND_DESTROY] = handle_destroy,
    [BERTH__PRIV__REQUEST__KIND_PROMOTE] = handle_promote,
    [BERTH__PRIV__REQUEST__KIND_INSPECT] = handle_inspect,
    [BERTH__PRIV__REQUEST__KIND_SOCKETS] = handle_sockets,
    [BERTH__PRIV__REQUEST__KIND_LISTEN] = handle_listen,
    [BERTH__PRIV__REQUEST__KIND_MEASURE] = handle_measure,
};

static int dispatch_node(const ProtobufCMessage *message, struct sock_fds *fds, struct local_ticket *ticket,
                         struct error *err) {
    const Berth__Priv__Request *request = (const Berth__Priv__Request *)message;
    handler_fn *handler = (size_t)request->kind_case < COUNT(HANDLERS) ? HANDLERS[request->kind_case] : NULL;
    if (!handler)
        return error_set(err, -EINVAL, "unknown request");
    const char *kind = protobuf_c_message_descriptor_get_field(message->descriptor, request->kind_case)->name;
    int r = handler(request, fds, ticket, err);
    metric_add(METRIC_PRIV_REQUESTS, LABELS("kind", kind, "result", r < 0 ? "refused" : "ok"), 1);
    return r;
}

int server_start(struct error *err) {
    return local_serve(setting_text("priv.socket"), &berth__priv__request__descriptor, dispatch_node, err);
}
