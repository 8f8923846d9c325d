/* berth-gateway: the only way out of a sandbox. It reads no byte of a guest's; its workers do. */
#include <sys/prctl.h>

#include "bus/bus.h"
#include "decisions.h"
#include "dial.h"
#include "nursery.h"
#include "reach.h"
#include "server.h"
#include "service/service.h"
#include "json/network.h"

static int prepare(struct error *err) {
    (void)prctl(PR_SET_DUMPABLE, 0);
    if (operator_policy_load(err) < 0 || nursery_start(err) < 0)
        return err->code;
    return reach_prepare(err) ?: dial_prepare(err);
}

static void on_connect(void *ctx) {
    service_ready();
}

static int start(struct error *err) {
    nursery_watch();
    if (resolve_start(err) < 0 || server_start(err) < 0 || bus_start("gateway", on_connect, err) < 0)
        return err->code;
    return decisions_listen(err);
}

int main(int argc, char **argv) {
    return service_main(&(struct service){"gateway", start, .prepare = prepare, .calls = "pidfd_send_signal"},
                        argc, argv);
}
