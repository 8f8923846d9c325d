#include "reports.h"

#include "base/log.h"
#include "base/text.h"
#include "model/spec.h"
#include "model/wire_error.h"
#include "node.pb-c.h"
#include "sandboxes.h"
#include "subjects.h"
#include "topology.h"
#include "verdict.h"

struct job {
    Berth__Report *report;
    struct id node_id;
    struct subject ack;
};

static void apply(struct txn *txn, void *arg) {
    const struct job *job = arg;
    const Berth__Report *report = job->report;
    AUTO(sandbox_done) struct sandbox sandbox = {0};
    if (!sandbox_lock(txn, report->sandbox_id, &sandbox))
        return;
    bool current = streq(sandbox.node_id.text, job->node_id.text) && sandbox.generation == report->generation;

    char result[160] = "{}";
    struct error cause;
    switch (verdict_on_report(sandbox.state, report->state, current, sandbox.failure_code)) {
    case VERDICT_DONE:
        if (sandbox.state == BERTH__STATE__STATE_CREATING)
            FORMAT(result, "{\"sandbox_id\": \"%s\", \"from_pool\": %s}", sandbox.id.text,
                   report->from_pool ? "true" : "false");
        sandbox_set_state(txn, &sandbox, report->state,
                          &(struct outcome){.state = "succeeded", .result_json = result});
        break;
    case VERDICT_LOST:
        error_from_wire(&cause, report->error);
        sandbox_fail(txn, &sandbox, report->failure_code,
                     &(struct outcome){.state = "failed", .error = &cause});
        break;
    case VERDICT_EVICT:
        sandbox_evict(txn, job->node_id.text, report->sandbox_id, report->generation);
        break;
    case VERDICT_NOTHING:
        break;
    }
}

static void on_applied(void *arg, const struct error *err) {
    AUTO_FREE struct job *job = arg;
    if (err)
        log_warning("report on %s: %s", job->report->sandbox_id, err->message);
    if (!err || err->code != -EAGAIN)
        bus_ack(job->ack.text);
    pb_free(job->report);
}

static void dispatch_node(void *ctx, const struct bus_message *message) {
    const char *node_id = subject_tail(message->subject);
    AUTO_PB Berth__Report *report = pb_unpack(&berth__report__descriptor, message->data, message->size);
    if (!report || !node_id_valid(node_id) || !id_valid(report->sandbox_id, "sbx_")) {
        log_warning("dropped a malformed report on %s", message->subject);
        bus_ack(message->reply);
        return;
    }
    struct job job = {TAKE(report), id_from(node_id), subject_of("%s", message->reply)};
    txn_run(apply, on_applied, xmemdup(&job, sizeof job));
}

int reports_listen(struct error *err) {
    return bus_subscribe(SUBJECT_DELIVER_REPORTS, SCHEDULER_GROUP, dispatch_node, NULL, err);
}
