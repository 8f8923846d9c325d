#include "reports.h"

#include "base/log.h"
#include "base/text.h"
#include "crashes.h"
#include "execs.h"
#include "model/policy.h"
#include "model/wire_error.h"
#include "operations.h"
#include "pool/pool.h"
#include "revoked.h"
#include "snapshots.h"
#include "store_check.h"
#include "strays.h"
#include "subjects.h"
#include "topology.h"

struct job {
    Berth__Report *report;
    struct id node_id;
    struct subject ack;
};

enum verdict sandbox_verdict(const struct sandbox *sandbox, const char *node_id, struct standing reported) {
    struct recorded recorded = {{sandbox->state, sandbox->generation, sandbox->step},
                                .is_here = streq(sandbox->node_id.text, node_id),
                                .step_is_open = sandbox->assignment.size,
                                .keeps_disk = sandbox_keeps_disk(sandbox)};
    return verdict_on_report(recorded, reported);
}

static void grant_wish(struct txn *txn, struct sandbox *sandbox, Berth__Wish wish) {
    Berth__Fate fate = sandbox->policy.idle_action;
    /* A wish may be old. Its node checks again before a pause, and a paused one is used only through a wake.
     */
    if (fate == FATE(DELETE) && sandbox->state != STATE(PAUSED))
        fate = FATE(PAUSE);
    if (wish == BERTH__WISH__WISH_DURABLE)
        operation_enqueue(txn, sandbox, &OP_SNAPSHOT, "interval");
    else if (wish == BERTH__WISH__WISH_IDLE)
        operation_enqueue(txn, sandbox,
                          fate == FATE(DELETE)  ? &OP_DELETE
                          : fate == FATE(PAUSE) ? &OP_PAUSE
                                                : &OP_SUSPEND,
                          "idle");
}

/* While an operation is in progress this waits: the node says it again with that one's answer. */
static void take_news(struct txn *txn, struct sandbox *sandbox, const Berth__Report *report) {
    bool expected = lifecycle_holds_vm(sandbox->state);
    if (*sandbox->operation_id.text)
        return;
    if (report->state == STATE(DELETED) && (expected || sandbox->store_at)) {
        sandbox->epoch++;
        sandbox_fail(txn, sandbox, FAILURE_LOST, "its node no longer has the sandbox");
        sandbox_announce(txn, sandbox, NULL, NULL, NULL);
    } else if (report->state == STATE(DELETED) && sandbox->state == STATE(FAILED) && !sandbox->lost_state) {
        snapshots_sync_local(txn, sandbox, NULL, 0);
    } else if (expected && report->state == STATE(FAILED) && report->rebooted) {
        reboot_handle(txn, sandbox);
    } else if (expected && report->state == STATE(FAILED)) {
        crash_handle(txn, sandbox, report->crash);
    } else if (expected && report->state != sandbox->state) {
        /* With a new step, the node takes the record's state. */
        operation_enqueue(txn, sandbox, &OP_APPLY_POLICY, "update");
    } else if (expected && !sandbox->queued && report->wish && !sandbox->frozen_for_key &&
               revoked_check(txn->db, sandbox->organization_id.text, &(struct error){0}) == 0) {
        grant_wish(txn, sandbox, report->wish);
    }
}

/* The VM goes on, and the record takes its numbers. What was in progress here has long ended there. */
static void catch_up(struct txn *txn, struct sandbox *sandbox, const Berth__Report *report) {
    static const struct error OUTDATED = {ERR_OPERATION_FAILED,
                                          "the database was older than the sandbox's node; try again"};
    log_warning("%s is ahead of the database on its node", sandbox->id.text);
    sandbox->epoch += report->generation > sandbox->generation;
    sandbox->generation = report->generation;
    sandbox->step = MAX(sandbox->step, report->step);
    if (sandbox->state == STATE(DELETING)) {
        sandbox_assign_eviction(txn, sandbox);
        return;
    }
    if (*sandbox->operation_id.text) {
        snapshot_abandon(txn, sandbox);
        sandbox_enter(txn, sandbox, STATE(RUNNING));
        operation_end(txn, sandbox, "failed", &OUTDATED, NULL);
    }
    /* Its answer is then news like any other. */
    operation_enqueue(txn, sandbox, &OP_APPLY_POLICY, "update");
    operations_advance(txn, sandbox);
}

static void apply(struct txn *txn, void *arg) {
    const struct job *job = arg;
    Berth__Report report = *job->report;
    if (report.verified) {
        store_check_take(txn, job->node_id.text, report.verified);
        return;
    }
    report.outcome = report.outcome ?: &(Berth__Outcome)BERTH__OUTCOME__INIT;
    AUTO_SANDBOX sandbox = {0};
    if (!sandbox_lock(txn, report.sandbox_id, &sandbox))
        return;
    bool is_here = sandbox.reserved && streq(sandbox.node_id.text, job->node_id.text);
    if (report.exec && is_here && report.generation == sandbox.generation) {
        exec_take_end(txn, &sandbox, report.exec);
        sandbox_store(txn, &sandbox);
    }
    if (report.exec)
        return;
    if (!is_here && stray_take_report(txn, &sandbox, job->node_id.text, &report)) {
        sandbox_store(txn, &sandbox);
        return;
    }
    enum verdict verdict = sandbox_verdict(&sandbox, job->node_id.text,
                                           (struct standing){report.state, report.generation, report.step});
    if (verdict == VERDICT_UNWANTED && report.disowned) {
        stray_discover(txn, &sandbox, job->node_id.text, &report);
        sandbox_store(txn, &sandbox);
    } else if (verdict == VERDICT_UNWANTED) {
        stray_suspect(txn, &sandbox, job->node_id.text, report.generation);
    }
    if (verdict == VERDICT_AHEAD && report.generation <= INT32_MAX && report.step <= INT32_MAX) {
        catch_up(txn, &sandbox, &report);
        sandbox_store(txn, &sandbox);
    }
    /* It has only part of what a report says. */
    if (report.disowned)
        return;
    if (verdict != VERDICT_ANSWER && (verdict != VERDICT_NEWS || report.revision <= sandbox.revision))
        return;

    bool is_new = sandbox.state == STATE(CREATING);
    sandbox.revision = report.revision;
    sandbox.base_id = id_from(id_valid(report.base_id, BASE_ID_PREFIX) ? report.base_id : "");
    if (!is_new && report.state != STATE(DELETED))
        snapshots_sync_local(txn, &sandbox, report.images, report.n_images);
    if (verdict == VERDICT_ANSWER)
        operation_take_answer(txn, &sandbox, &report);
    take_news(txn, &sandbox, &report);
    operations_advance(txn, &sandbox);
    sandbox_store(txn, &sandbox);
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
    if (!report || !node_id_valid(node_id) || (!report->verified && !id_valid(report->sandbox_id, "sbx_"))) {
        log_warning("dropped a malformed report on %s", message->subject);
        bus_ack(message->reply);
        return;
    }
    struct job job = {TAKE(report), id_from(node_id), subject_of("%s", message->reply)};
    txn_run(apply, on_applied, xmemdup(&job, sizeof job));
}

int reports_listen(struct error *err) {
    return bus_consume(SUBJECT_DELIVER_REPORTS, SCHEDULER_GROUP, SUBJECT(SUBJECT_REPORT, "*"), dispatch_node,
                       err);
}
