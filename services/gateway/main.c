/* berth-gateway: the only way out of a sandbox. It reads no byte of a guest's; its workers do. */
#include <sys/prctl.h>

#include "bus/bus.h"
#include "channel/message.h"
#include "decisions.h"
#include "dial.h"
#include "host/reach.h"
#include "network.h"
#include "nursery.h"
#include "resolver.h"
#include "server.h"
#include "service/monitor.h"
#include "service/service.h"
#include "settings/settings.h"
#include "subjects.h"
#include "json/network.h"

static int prepare(struct error *err) {
    (void)prctl(PR_SET_DUMPABLE, 0);
    if (operator_policy_load(err) < 0 || nursery_start(err) < 0)
        return err->code;
    return reach_prepare(err) ?: dial_prepare(err);
}

static void confirm(void *reply) {
    (void)bus_publish(reply, NULL, &PB_EMPTY->base);
    free(reply);
}

static void dispatch_credential(void *ctx, const struct bus_message *message) {
    AUTO_PB Berth__Stale *stale = pb_unpack(&berth__stale__descriptor, message->data, message->size);
    if (stale)
        networks_forget(stale->sandbox_ids, stale->n_sandbox_ids, confirm, xstrdup(message->reply));
}

/* Such a message may have been lost while the bus was away. */
static void on_connect(void *ctx) {
    networks_forget(NULL, 0, NULL, NULL);
    service_ready();
}

static int start(struct error *err) {
    nursery_watch();
    if (resolver_start(err) < 0 || server_start(err) < 0 || monitor_start(MONITOR_GATEWAY, NULL, err) < 0 ||
        bus_start_on_node("gateway", on_connect, err) < 0)
        return err->code;
    return decisions_listen(err)
               ?: bus_subscribe(SUBJECT(SUBJECT_STALE, setting_text("node.id")), NULL, dispatch_credential,
                                NULL, err);
}

int main(int argc, char **argv) {
    return service_main(&(struct service){"gateway", start, .prepare = prepare, .calls = "pidfd_send_signal"},
                        argc, argv);
}
