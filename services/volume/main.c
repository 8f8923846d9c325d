/* berth-volume: moves data between object storage and the node's pool. */
#include <utlist.h>

#include "base/log.h"
#include "base/workers.h"
#include "bus/bus.h"
#include "model/spec.h"
#include "model/wire_error.h"
#include "node.pb-c.h"
#include "service/service.h"
#include "settings/settings.h"
#include "subjects.h"
#include "template.h"

enum {
    TRANSFERS_AT_ONCE = 2,
    TRANSFERS_MAX = 256,
    ASKERS_MAX = 64
};

/* One template on its way, and all who have asked for it. */
struct transfer {
    char *digest;
    struct strings reply_subjects;
    struct transfer *prev, *next;
};

static struct workers *workers;
static struct transfer *transfers;

static void reply(const char *subject, const struct error *err) {
    Berth__MaterialiseReply message = BERTH__MATERIALISE_REPLY__INIT;
    Berth__Error reason;
    if (err) {
        reason = wire_error(err);
        message.error = &reason;
    }
    (void)bus_publish(subject, NULL, &message.base);
}

static int transfer_work(void *transfer, struct error *err) {
    return template_materialise(((struct transfer *)transfer)->digest, err);
}

static void on_transferred(void *arg, const struct error *err) {
    AUTO_FREE struct transfer *transfer = arg;
    if (err)
        log_error("template %s: %s", transfer->digest, err->message);
    for (size_t i = 0; i < transfer->reply_subjects.count; i++)
        reply(transfer->reply_subjects.items[i], err);
    DL_DELETE(transfers, transfer);
    strings_done(&transfer->reply_subjects);
    free(transfer->digest);
}

static void on_request(void *ctx, const struct bus_message *message) {
    AUTO_PB Berth__Materialise *request =
        pb_unpack(&berth__materialise__descriptor, message->data, message->size);
    if (!request || !digest_valid(request->template_digest)) {
        reply(message->reply, &(struct error){ERR_INVALID_REQUEST, "the request is malformed"});
        return;
    }
    struct transfer *transfer;
    DL_FOREACH (transfers, transfer)
        if (streq(transfer->digest, request->template_digest))
            break;
    if (!transfer) {
        transfer = NEW(struct transfer);
        transfer->digest = xstrdup(request->template_digest);
        DL_APPEND(transfers, transfer);
        workers_run(workers, transfer_work, on_transferred, transfer);
    }
    /* One that is left out asks again. */
    if (transfer->reply_subjects.count < ASKERS_MAX)
        strings_add(&transfer->reply_subjects, "%s", message->reply);
}

static void on_connect(void *ctx) {
    service_ready();
}

static int start(struct error *err) {
    if (!node_id_valid(setting_text("node.id")))
        return error_set(err, -EINVAL, "node.id must be 1 to 48 lower-case letters, digits and hyphens");
    workers = workers_new(TRANSFERS_AT_ONCE, TRANSFERS_MAX);
    return bus_start("volume", on_connect, err)
               ?: bus_subscribe(SUBJECT(SUBJECT_VOLUME, setting_text("node.id")), NULL, on_request, NULL,
                                err);
}

static int pack(char **arguments, struct error *err) {
    struct sha256 digest;
    if (template_pack(arguments[0], &digest, err) < 0)
        return err->code;
    printf(DIGEST_PREFIX "%s\n", sha256_to_hex(digest).text);
    return 0;
}

int main(int argc, char **argv) {
    static const struct service_verb VERBS[] = {
        {"pack", "DISK  (store an ext4 image as a template, and print its digest)", 1, pack}, {0}};
    return service_main(&(struct service){"volume", start, VERBS}, argc, argv);
}
