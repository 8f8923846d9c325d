/* berth-volume: moves data between object storage and the node's pool. */
#include <sys/prctl.h>

#include "bus/bus.h"
#include "janitor.h"
#include "model/spec.h"
#include "service/monitor.h"
#include "service/service.h"
#include "settings/settings.h"
#include "store.h"
#include "template.h"
#include "transfers.h"

static void on_connect(void *ctx) {
    service_ready();
}

static int start(struct error *err) {
    /* It holds data keys: no core file, and no debugger of the same user. */
    (void)prctl(PR_SET_DUMPABLE, 0);
    if (node_id_check(setting_text("node.id"), err) < 0)
        return err->code;
    return store_open(err) ?: monitor_start(MONITOR_VOLUME, NULL, err) ?: bus_start_on_node("volume", on_connect, err) ?: transfers_listen(err) ?: janitor_start(err);
}

static int pack(char **arguments, struct error *err) {
    struct sha256 digest;
    if (store_open(err) < 0 || template_pack(arguments[0], &digest, err) < 0)
        return err->code;
    printf(DIGEST_PREFIX "%s\n", sha256_to_hex(digest).text);
    return 0;
}

static int import(char **arguments, struct error *err) {
    return store_open(err) ?: templates_import(arguments[0], err);
}

int main(int argc, char **argv) {
    static const struct service_verb VERBS[] = {
        {"pack", "DISK  (store an ext4 image as a template, and print its digest)", 1, pack},
        {"import", "DIRECTORY  (copy the templates of a directory store into this store)", 1, import},
        {0}};
    return service_main(&(struct service){"volume", start, VERBS}, argc, argv);
}
