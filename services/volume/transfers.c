#include "transfers.h"

#include <uthash.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/workers.h"
#include "bus/bus.h"
#include "cache.h"
#include "crew.h"
#include "fetch.h"
#include "keys.h"
#include "model/spec.h"
#include "model/wire_error.h"
#include "pool/pool.h"
#include "service/metrics.h"
#include "settings/settings.h"
#include "store.h"
#include "subjects.h"
#include "upload.h"
#include "verify.h"

enum {
    /* Of each kind, so that a create never waits behind wakes, nor a wake behind suspends. */
    TRANSFERS_AT_ONCE = 3,
    TRANSFERS_MAX = 8192,
    PENDING_MS = 1000,
    UNWANTED_MS = 30000,
};

struct transfer {
    Berth__Transfer *request;
    /* Where the latest repeat wants its answer; empty once it has had one. */
    struct subject asker;
    struct watch pending, unwanted;
    atomic_bool cancelled;
    bool finished;
    int64_t began_at;
    struct error failure;
    Berth__Receipt *receipt;
    Berth__Image *image;
    UT_hash_handle hh;
};

static struct workers *templates, *inbound, *outbound, *checks;
static struct transfer *transfers;

void transfers_reply(const char *subject, Berth__TransferReply message, const struct error *err) {
    Berth__Error reason;
    if (err) {
        reason = wire_error(err);
        message.error = &reason;
    }
    (void)bus_publish(subject, NULL, &message.base);
}

static void answer(void *arg) {
    struct transfer *transfer = arg;
    Berth__TransferReply message = BERTH__TRANSFER_REPLY__INIT;
    message.pending = !transfer->finished;
    message.receipt = transfer->finished ? transfer->receipt : NULL;
    message.image = transfer->finished ? transfer->image : NULL;
    transfers_reply(transfer->asker.text, message, transfer->failure.code < 0 ? &transfer->failure : NULL);
    transfer->asker.text[0] = '\0';
    watch_stop(&transfer->pending);
}

static void on_unwanted(void *arg) {
    struct transfer *transfer = arg;
    transfer->cancelled = true;
    if (!transfer->finished)
        return;
    watch_stop(&transfer->unwanted);
    HASH_DEL(transfers, transfer);
    pb_free(transfer->request);
    pb_free(transfer->receipt);
    pb_free(transfer->image);
    free(transfer);
}

static int perform(struct transfer *transfer, struct error *err) {
    const Berth__Transfer *request = transfer->request;
    if (request->work_case == BERTH__TRANSFER__WORK_UPLOAD)
        return upload_image(request, &transfer->receipt, err);
    if (request->work_case == BERTH__TRANSFER__WORK_FETCH)
        return fetch_image(request, &transfer->image, err);
    if (request->work_case == BERTH__TRANSFER__WORK_VERIFY)
        return verify_item(request->verify, err);
    if (request->work_case == BERTH__TRANSFER__WORK_ERASE)
        return cache_erase(POOL_CACHE_NAME(request->organization_id, "*"), err);
    AUTO_CLOSE int fd =
        fetch_template(request->organization_id, request->template_, request->template_disk, err);
    return MIN(fd, 0);
}

static int transfer_in_thread(void *arg, struct error *err) {
    struct transfer *transfer = arg;
    store_heed(&transfer->cancelled);
    int r = store_check_wanted(err) ?: perform(transfer, err);
    store_heed(NULL);
    return r;
}

static void observe(const struct transfer *transfer) {
    const Berth__Transfer *request = transfer->request;
    const char *kind =
        protobuf_c_message_descriptor_get_field(&berth__transfer__descriptor, request->work_case)->name;
    int64_t took = clock_now() - transfer->began_at;
    int result = transfer->failure.code;
    metric_add(METRIC_TRANSFERS_OPEN, "", -1);
    metric_add(METRIC_TRANSFERS, LABELS("kind", kind, "result", RESULT_NAME(result)), 1);
    metric_observe(METRIC_TRANSFER_TIME, LABELS("kind", kind), took);
    metric_add(METRIC_UPLOADED, "", transfer->receipt ? (double)transfer->receipt->stored_bytes : 0);
    if (result < 0 || *request->directory)
        log_request(result < 0 ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO, request->request_id,
                    "%s %s, after %jd ms: %s", kind, request->directory, (intmax_t)(took / 1000),
                    result < 0 ? transfer->failure.message : "ok");
}

static int code_for_asker(const Berth__Transfer *request, int code) {
    if (is_damage(code) && request->work_case != BERTH__TRANSFER__WORK_UPLOAD)
        return ERR_DAMAGED;
    if (code == -EAGAIN || code == ERR_FORBIDDEN)
        return code;
    return code == -ENOSPC ? ERR_CAPACITY_UNAVAILABLE : ERR_OPERATION_FAILED;
}

static void on_transferred(void *arg, const struct error *err) {
    struct transfer *transfer = arg;
    transfer->finished = true;
    if (err) {
        transfer->failure = *err;
        transfer->failure.code = code_for_asker(transfer->request, err->code);
    }
    /* It may be in a template or a base snapshot that uploads would go on trusting. */
    if (transfer->failure.code == ERR_DAMAGED && transfer->request->work_case != BERTH__TRANSFER__WORK_VERIFY)
        verify_forget();
    observe(transfer);
    answer(transfer);
    /* The next erase under this id must run again, since more may have been cached by then. */
    if (transfer->request->work_case == BERTH__TRANSFER__WORK_ERASE)
        on_unwanted(transfer);
    else
        watch_after(&transfer->unwanted, UNWANTED_MS, on_unwanted, transfer);
}

void transfers_cancel_uploads(const char *image_id) {
    for (struct transfer *other = transfers; other; other = other->hh.next)
        if (other->request->work_case == BERTH__TRANSFER__WORK_UPLOAD &&
            streq(other->request->upload->image_id, image_id))
            other->cancelled = true;
}

static bool well_formed(const Berth__Transfer *request) {
    if (!request || !id_valid(request->id, ""))
        return false;
    if (request->work_case == BERTH__TRANSFER__WORK_TEMPLATE)
        return digest_valid(request->template_);
    if (request->work_case == BERTH__TRANSFER__WORK_VERIFY)
        return !request->verify->stored || id_valid(request->verify->organization_id, "org_");
    if (request->work_case == BERTH__TRANSFER__WORK_ERASE)
        return id_valid(request->organization_id, "org_");
    return id_valid(request->organization_id, "org_") && image_name_valid(request->directory) &&
           (request->work_case == BERTH__TRANSFER__WORK_FETCH ||
            (request->work_case == BERTH__TRANSFER__WORK_UPLOAD &&
             id_valid(request->upload->image_id, SNAPSHOT_ID_PREFIX)));
}

static struct workers *workers_for(const Berth__Transfer *request) {
    switch (request->work_case) {
    case BERTH__TRANSFER__WORK_UPLOAD:
        return outbound;
    case BERTH__TRANSFER__WORK_FETCH:
        return inbound;
    case BERTH__TRANSFER__WORK_VERIFY:
        return checks;
    default:
        return templates;
    }
}

static void dispatch_node(void *ctx, const struct bus_message *message) {
    static const Berth__TransferReply EMPTY = BERTH__TRANSFER_REPLY__INIT;
    AUTO_PB Berth__Transfer *request = pb_unpack(&berth__transfer__descriptor, message->data, message->size);
    if (!well_formed(request)) {
        transfers_reply(message->reply, EMPTY,
                        &(struct error){ERR_INVALID_REQUEST, "the request is malformed"});
        return;
    }
    struct transfer *transfer;
    HASH_FIND_STR(transfers, request->id, transfer);
    if (!transfer && HASH_COUNT(transfers) >= TRANSFERS_MAX) {
        transfers_reply(message->reply, EMPTY,
                        &(struct error){ERR_SERVICE_UNAVAILABLE, "too many transfers are waiting"});
        return;
    }
    if (!transfer) {
        if (request->work_case == BERTH__TRANSFER__WORK_UPLOAD)
            transfers_cancel_uploads(request->upload->image_id);
        transfer = NEW(struct transfer);
        transfer->request = TAKE(request);
        transfer->began_at = clock_now();
        metric_add(METRIC_TRANSFERS_OPEN, "", 1);
        HASH_ADD_KEYPTR(hh, transfers, transfer->request->id, strlen(transfer->request->id), transfer);
        workers_run(workers_for(transfer->request), transfer_in_thread, on_transferred, transfer);
    }
    transfer->asker = subject_of("%s", message->reply);
    watch_after(&transfer->pending, transfer->finished ? 0 : PENDING_MS, answer, transfer);
    watch_after(&transfer->unwanted, UNWANTED_MS, on_unwanted, transfer);
}

int transfers_listen(struct error *err) {
    templates = workers_new(TRANSFERS_AT_ONCE, TRANSFERS_MAX);
    inbound = workers_new(TRANSFERS_AT_ONCE, TRANSFERS_MAX);
    outbound = workers_new(TRANSFERS_AT_ONCE, TRANSFERS_MAX);
    checks = workers_new(1, TRANSFERS_MAX);
    crew_hire(2 * TRANSFERS_AT_ONCE);
    keys_start();
    return bus_subscribe(SUBJECT(SUBJECT_VOLUME, setting_text("node.id")), NULL, dispatch_node, NULL, err);
}
