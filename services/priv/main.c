/* berth-priv: the only service that runs as root. It launches and ends jailed VMMs for berth-node. */
#include <unistd.h>

#include "jails.h"
#include "server.h"
#include "service/service.h"

static int need_root(struct error *err) {
    return geteuid() == 0 ? 0 : error_set(err, -EPERM, "berth-priv must run as root");
}

static int start(struct error *err) {
    if (need_root(err) < 0 || jails_start(err) < 0 || server_start(err) < 0)
        return err->code;
    service_ready();
    return 0;
}

static int sweep(char **arguments, struct error *err) {
    return need_root(err) ?: jails_sweep(err);
}

int main(int argc, char **argv) {
    static const struct service_verb VERBS[] = {
        {"sweep", "  (end every VMM, and remove the cgroups)", 0, sweep}, {0}};
    return service_main(&(struct service){"priv", start, VERBS, .privileged = true}, argc, argv);
}
