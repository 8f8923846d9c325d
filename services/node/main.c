/* berth-node: the node agent. It runs sandboxes' VMs, and joins their guests to the bus. */
#include "base/fs.h"
#include "base/log.h"
#include "bus/bus.h"
#include "dispatch.h"
#include "heartbeat.h"
#include "model/spec.h"
#include "node.h"
#include "priv_client.h"
#include "probe.h"
#include "service/service.h"
#include "settings/settings.h"
#include "trust.h"
#include "work.h"

static void on_bus_connect(void *ctx) {
    if (trust_root())
        heartbeat_now();
}

static void on_root_known(void *ctx) {
    struct error err;
    if (dispatch_listen(&err) < 0)
        service_give_up(&err);
    if (bus_connected())
        heartbeat_now();
}

/* Nothing is heard from the bus until the node knows what it already holds. */
static void on_jails_listed(void *ctx, const void *answer, struct sock_fds *fds,
                            const struct error *failure) {
    const Berth__Priv__Response *response = answer;
    struct error err;
    if (failure)
        service_give_up(failure);
    if (images_recover(dispatch_note_pruned, &err) < 0 ||
        sandboxes_recover(response->vm_ids, response->n_vm_ids, &SANDBOX_OWNER, work_adopt, &err) < 0 ||
        bus_start_on_node("node", on_bus_connect, &err) < 0)
        service_give_up(&err);
    egress_settle();
    trust_start(on_root_known);
}

static void on_described_again(void *ctx, const void *answer, struct sock_fds *fds,
                               const struct error *failure) {
    const Berth__Priv__Response *response = answer;
    if (failure || strstr(node.build, response->description->vmm_fingerprint))
        return;
    log_warning("berth-priv has another VMM now; starting again");
    _exit(EXIT_FAILURE);
}

static void on_priv_reconnect(void *ctx) {
    priv_call(PRIV_REQUEST(DESCRIBE, describe, PB_EMPTY), NULL, on_described_again, NULL);
}

static void on_described(void *ctx, const void *answer, struct sock_fds *fds, const struct error *failure) {
    const Berth__Priv__Response *response = answer;
    struct error err;
    if (failure)
        service_give_up(failure);
    if (node_init(response->description, &err) < 0)
        service_give_up(&err);
    priv.reconnected = on_priv_reconnect;
    priv_call(PRIV_REQUEST(LIST, list, PB_EMPTY), NULL, on_jails_listed, NULL);
}

static int start(struct error *err) {
    if (node_id_check(setting_text("node.id"), err) < 0)
        return err->code;
    umask(077);
    priv_call(PRIV_REQUEST(DESCRIBE, describe, PB_EMPTY), NULL, on_described, NULL);
    return monitor_start(MONITOR_NODE, probe_node, err);
}

int main(int argc, char **argv) {
    return service_main(&(struct service){.name = "node", .start = start}, argc, argv);
}
