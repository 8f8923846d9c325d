#include "janitor.h"

#include "base/id.h"
#include "base/workers.h"
#include "bus/bus.h"
#include "cache.h"
#include "crew.h"
#include "model/spec.h"
#include "pool/pool.h"
#include "subjects.h"
#include "transfers.h"
#include "upload.h"

enum {
    TRIM_MS = 5000
};

static struct workers *janitor;

struct collection {
    Berth__Collect *request;
    struct subject asker;
};

static int remove_one(void *request, size_t index, uint8_t *scratch, struct error *err) {
    const char *id = ((Berth__Collect *)request)->ids[index];
    return id_valid(id, SNAPSHOT_ID_PREFIX)
               ? remove_stored(id, err) ?: cache_erase(POOL_CACHE_NAME("*", id), err)
               : error_set(err, -EINVAL, "an id is malformed");
}

static int collect_in_thread(void *arg, struct error *err) {
    Berth__Collect *request = ((struct collection *)arg)->request;
    return crew_run(request->n_ids, remove_one, request, err);
}

static void on_collected(void *arg, const struct error *err) {
    AUTO_FREE struct collection *collection = arg;
    transfers_reply(collection->asker.text, (Berth__TransferReply)BERTH__TRANSFER_REPLY__INIT, err);
    pb_free(collection->request);
}

static void dispatch_scheduler(void *ctx, const struct bus_message *message) {
    struct collection collection = {pb_unpack(&berth__collect__descriptor, message->data, message->size),
                                    subject_of("%s", message->reply)};
    if (!collection.request)
        return;
    for (size_t i = 0; i < collection.request->n_ids; i++)
        transfers_cancel_uploads(collection.request->ids[i]);
    workers_run(janitor, collect_in_thread, on_collected, xmemdup(&collection, sizeof collection));
}

static int trim_in_thread(void *ctx, struct error *err) {
    cache_trim();
    return 0;
}

static void on_trim_due(void *ctx);

static void on_trimmed(void *ctx, const struct error *err) {
    static struct watch timer;
    watch_after(&timer, TRIM_MS, on_trim_due, NULL);
}

static void on_trim_due(void *ctx) {
    workers_run(janitor, trim_in_thread, on_trimmed, NULL);
}

int janitor_start(struct error *err) {
    janitor = workers_new(1, 16);
    on_trimmed(NULL, NULL);
    return bus_subscribe(SUBJECT_COLLECT, "volume", dispatch_scheduler, NULL, err);
}
