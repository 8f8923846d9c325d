/* berth-credential: the only holder of the master key. Any number may run. */
#include <sys/prctl.h>

#include "base/clock.h"
#include "base/log.h"
#include "bus/bus.h"
#include "credential.pb-c.h"
#include "data_keys.h"
#include "model/spec.h"
#include "model/wire_error.h"
#include "service/service.h"
#include "settings/settings.h"
#include "subjects.h"

struct job {
    Berth__Unwrap *request;
    struct id node_id, key_id;
    struct subject reply;
    struct bytes sealed;
    struct error refusal;
};

static int unwrap_for_node(struct db *db, struct job *job, struct error *err) {
    const Berth__Unwrap *request = job->request;
    /* A failed sandbox has no room reserved, but its node may still have its disk. */
    AUTO_ROWS PGresult *placed = db_query(
        db,
        "SELECT FROM sandboxes WHERE node_id = $1 AND reserved AND $2 IN (organization_id, '" SHARED_ORGANIZATION
        "')"
        " UNION ALL SELECT FROM sandboxes WHERE node_id = $1 AND state = 'failed' AND organization_id = $2 LIMIT 1",
        DB_TEXT(job->node_id.text), DB_TEXT(request->organization_id));
    if (!row_exists(FIRST_ROW(placed)))
        return error_set(err, ERR_FORBIDDEN, "node %s has no sandbox of that organization",
                         job->node_id.text);
    struct data_key key = {0};
    int r = data_key_unwrap(db, request->organization_id, request->key_id, &key, err);
    if (r == 0 && request->public_key.len)
        r = seal(request->public_key.data, key.id.text, (struct bytes){key.secret.bytes, sizeof key.secret},
                 &job->sealed, err);
    job->key_id = key.id;
    explicit_bzero(&key, sizeof key);
    return r;
}

static void unwrap_in_thread(struct db *db, void *arg) {
    struct job *job = arg;
    struct error err;
    if (unwrap_for_node(db, job, &err) < 0)
        job->refusal = err;
}

static void answer(void *arg, const struct error *err) {
    AUTO_FREE struct job *job = arg;
    AUTO_BYTES struct bytes sealed = job->sealed;
    err = err ?: job->refusal.code < 0 ? &job->refusal : NULL;
    Berth__Unwrapped reply = BERTH__UNWRAPPED__INIT;
    Berth__Error reason;
    if (err) {
        log_warning("unwrap for %s: %s", job->request->organization_id, err->message);
        reason = wire_error(err);
        reply.error = &reason;
    } else {
        reply.key_id = job->key_id.text;
        reply.sealed_key = pb_bytes(sealed.data, sealed.size);
        reply.lease_ms = setting_int("credential.lease_s") * SECOND_MS;
    }
    (void)bus_publish(job->reply.text, NULL, &reply.base);
    pb_free(job->request);
}

static void dispatch_node(void *ctx, const struct bus_message *message) {
    const char *node_id = subject_tail(message->subject);
    AUTO_PB Berth__Unwrap *request = pb_unpack(&berth__unwrap__descriptor, message->data, message->size);
    if (!request || !node_id_valid(node_id) || !id_valid(request->organization_id, "org_") ||
        (*request->key_id && !id_valid(request->key_id, "dek_")) ||
        (request->public_key.len && request->public_key.len != SEAL_KEY_SIZE)) {
        log_warning("dropped a malformed request on %s", message->subject);
        return;
    }
    struct job *job = NEW(struct job);
    *job = (struct job){
        .request = TAKE(request), .node_id = id_from(node_id), .reply = subject_of("%s", message->reply)};
    db_run(unwrap_in_thread, answer, job);
}

static void on_connect(void *ctx) {
    service_ready();
}

static int start(struct error *err) {
    /* No core file, and no debugger of the same user. */
    (void)prctl(PR_SET_DUMPABLE, 0);
    if (master_key_load(err) < 0 || bus_start("credential", on_connect, err) < 0)
        return err->code;
    return bus_subscribe(SUBJECT(SUBJECT_UNWRAP, "*"), "credential", dispatch_node, NULL, err);
}

int main(int argc, char **argv) {
    return service_main(&(struct service){.name = "credential", .start = start}, argc, argv);
}
