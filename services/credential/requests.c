#include "requests.h"

#include "base/log.h"
#include "credential.pb-c.h"
#include "model/spec.h"
#include "model/wire_error.h"
#include "service/metrics.h"
#include "subjects.h"

enum {
    /* A gateway ends a worker that is slower than 5 s. One that does not answer has leases that run out. */
    GATEWAY_MS = 6000
};

struct job {
    const struct request_kind *kind;
    struct request request;
    struct subject reply_to;
    struct error refusal;
    int awaited;
};

static void serve_in_thread(struct db *db, void *arg) {
    struct job *job = arg;
    struct error err;
    if (job->kind->serve(db, &job->request, &err) < 0)
        job->refusal = err;
}

static void answer(void *arg, const struct bus_message *unused, const struct error *silence) {
    struct job *job = arg;
    if (--job->awaited > 0)
        return;
    Berth__Refused refused = BERTH__REFUSED__INIT;
    Berth__Error reason = wire_error(&job->refusal);
    refused.error = job->refusal.code < 0 ? &reason : NULL;
    (void)bus_publish(job->reply_to.text, NULL,
                      refused.error || !job->request.reply ? &refused.base : job->request.reply);
    PQclear(job->request.stale);
    pb_free(job->request.reply);
    pb_free(job->request.message);
    free(job);
}

static void on_served(void *arg, const struct error *err) {
    struct job *job = arg;
    if (err || job->refusal.code < 0)
        log_warning("%s from %s: %s", job->kind->type->short_name, job->request.sender.text,
                    (err ?: &job->refusal)->message);
    /* What the database says of itself is for the operator. */
    if (err)
        error_set(&job->refusal, err->code, "the database %s",
                  err->code == -EAGAIN ? "is not available" : "failed");
    metric_add(METRIC_CREDENTIAL_REQUESTS,
               LABELS("kind", job->kind->type->short_name, "result", RESULT_NAME(job->refusal.code)), 1);
    job->awaited = 1;
    ROW_FOREACH (row, job->request.stale) {
        AUTO(strings_done) struct strings ids = {0};
        strings_add_words(&ids, row_text(row, "sandbox_ids"));
        Berth__Stale stale = BERTH__STALE__INIT;
        stale.sandbox_ids = ids.items;
        stale.n_sandbox_ids = ids.count;
        job->awaited++;
        bus_request(SUBJECT(SUBJECT_STALE, row_text(row, "node_id")), &stale.base, GATEWAY_MS, answer, job);
    }
    answer(job, NULL, NULL);
}

static void dispatch_service(void *arg, const struct bus_message *message) {
    const struct request_kind *kind = arg;
    const char *sender = subject_tail(message->subject);
    AUTO_PB void *request = pb_unpack(kind->type, message->data, message->size);
    if (!request || (!node_id_valid(sender) && !id_valid(sender, "org_"))) {
        log_warning("dropped a malformed request on %s", message->subject);
        return;
    }
    struct job job = {kind, {id_from(sender), TAKE(request)}, subject_of("%s", message->reply)};
    db_transact(serve_in_thread, on_served, xmemdup(&job, sizeof job));
}

int requests_serve(const char *subject, const struct request_kind *kind, struct error *err) {
    return bus_subscribe(subject, CREDENTIAL_GROUP, dispatch_service, (void *)kind, err);
}
