#include "trust.h"

#include "base/log.h"
#include "base/text.h"
#include "bus/bus.h"
#include "channel/message.h"
#include "credential.pb-c.h"
#include "node.h"
#include "pool/pool.h"
#include "subjects.h"

#define ROOT_FILE POOL_PATH(POOL_NODE, "", "root.pem")

enum {
    ANSWER_MS = 2000,
    RETRY_MS = 50
};

static char *root;
static task_fn *on_known;
static struct watch retry;

const char *trust_root(void) {
    return root;
}

static int store(void *text, struct error *err) {
    return file_replace(ROOT_FILE, text, strlen(text), 0600, true, err);
}

static void on_stored(void *unused, const struct error *err) {
    if (err)
        log_warning("%s", err->message);
}

static void take(const char *text) {
    free(TAKE_AS(root, xstrdup(text)));
    if (on_known)
        TAKE(on_known)(NULL);
}

static void ask(void *unused);

static void on_answer(void *unused, const struct bus_message *message, const struct error *err) {
    AUTO_PB Berth__Certified *reply =
        message ? pb_unpack(&berth__certified__descriptor, message->data, message->size) : NULL;
    if (!reply || !*reply->root_pem) {
        watch_after(&retry, root ? ANSWER_MS : RETRY_MS, ask, NULL);
    } else if (!root || !streq(root, reply->root_pem)) {
        take(reply->root_pem);
        /* It is not asked for again, so the text stays. */
        workers_run(node.files, store, on_stored, root);
    }
}

static void ask(void *unused) {
    bus_request(SUBJECT_ROOT, &PB_EMPTY->base, ANSWER_MS, on_answer, NULL);
}

void trust_start(task_fn *then) {
    AUTO_BYTES struct bytes kept = {0};
    on_known = then;
    ask(NULL);
    if (file_read(ROOT_FILE, 16 * KIB, &kept, &(struct error){0}) == 0)
        take((const char *)kept.data);
}
