/* berth-credential: the only holder of the master key. Any number may run. */
#include <sys/prctl.h>

#include "authority.h"
#include "bus/bus.h"
#include "master_key.h"
#include "service/service.h"
#include "unwrap.h"

static void on_connect(void *ctx) {
    service_ready();
}

static void on_loaded(void *ctx, const struct error *failure) {
    struct error err;
    if (failure)
        service_give_up(failure);
    if (bus_start("credential", on_connect, &err) < 0 || unwrap_listen(&err) < 0 ||
        authority_listen(&err) < 0)
        service_give_up(&err);
}

static int start(struct error *err) {
    /* No core file, and no debugger of the same user. */
    (void)prctl(PR_SET_DUMPABLE, 0);
    if (master_key_load(err) < 0)
        return err->code;
    db_transact_patiently(authority_load, on_loaded);
    return 0;
}

int main(int argc, char **argv) {
    return service_main(&(struct service){.name = "credential", .start = start}, argc, argv);
}
