#include "requests.h"

#include "base/log.h"
#include "credential.pb-c.h"
#include "model/spec.h"
#include "model/wire_error.h"

struct job {
    const struct node_service *service;
    struct node_request request;
    struct subject reply_to;
    struct error refusal;
};

static void serve_in_thread(struct db *db, void *arg) {
    struct job *job = arg;
    struct error err;
    if (job->service->serve(db, &job->request, &err) < 0)
        job->refusal = err;
}

static void answer(void *arg, const struct error *err) {
    AUTO_FREE struct job *job = arg;
    Berth__Refused refused = BERTH__REFUSED__INIT;
    Berth__Error reason;
    if ((err = err ?: job->refusal.code < 0 ? &job->refusal : NULL)) {
        log_warning("%s from node %s: %s", job->service->type->short_name, job->request.node_id.text,
                    err->message);
        reason = wire_error(err);
        refused.error = &reason;
    }
    (void)bus_publish(job->reply_to.text, NULL, err ? &refused.base : job->request.reply);
    pb_free(job->request.reply);
    pb_free(job->request.message);
}

static void dispatch_node(void *arg, const struct bus_message *message) {
    const struct node_service *service = arg;
    const char *node_id = subject_tail(message->subject);
    AUTO_PB void *request = pb_unpack(service->type, message->data, message->size);
    if (!request || !node_id_valid(node_id)) {
        log_warning("dropped a malformed request on %s", message->subject);
        return;
    }
    struct job job = {service, {id_from(node_id), TAKE(request)}, subject_of("%s", message->reply)};
    db_run(serve_in_thread, answer, xmemdup(&job, sizeof job));
}

int requests_serve(const char *subject, const struct node_service *service, struct error *err) {
    return bus_subscribe(subject, CREDENTIAL_GROUP, dispatch_node, (void *)service, err);
}
