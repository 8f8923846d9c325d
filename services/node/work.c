#include "work.h"

#include "base/clock.h"
#include "base/log.h"
#include "departed.h"
#include "load.h"
#include "model/policy.h"
#include "model/wire_error.h"
#include "node.h"
#include "save.h"
#include "service/metrics.h"
#include "upkeep.h"

enum {
    RETIME_MS = 20000,
    ENFORCE_MS = 30000
};

static const struct error DELETED = {ERR_NOT_FOUND, "the sandbox was deleted"};
stage_fn *const NO_STAGES[] = {NULL};

struct work *work_new(struct sandbox *sandbox, Berth__Assignment *assignment, stage_fn *const *stages) {
    assert(!sandbox->work);
    struct work *work = sandbox->work = NEW(struct work);
    *work = (struct work){.sandbox = sandbox,
                          .assignment = assignment,
                          .stage = stages,
                          .goal = sandbox->state,
                          .is_first = !sandbox->vm,
                          .phase_began_at = clock_now(),
                          .outcome = BERTH__OUTCOME__INIT};
    watch_stop(&sandbox->timer);
    return work;
}

static void stop_waiting(struct work *work) {
    ask_cancel(&work->ask);
    capture_cancel(&work->capture);
    want_done(&work->want);
    if (work->incoming)
        vm_destroy(TAKE(work->incoming), NULL, NULL, NULL);
}

static void work_free(struct work *work) {
    if (!work)
        return;
    stop_waiting(work);

    image_release(&work->image);
    for (size_t i = 0; i < work->outcome.n_receipts; i++)
        pb_free(work->outcome.receipts[i]);
    free(work->outcome.receipts);
    pb_free(work->assignment);
    free(work);
}

/* ---- The end of all work ---- */

char *work_request_id(const struct work *work) {
    return work->assignment ? work->assignment->request_id : "";
}

static void end_phase(struct work *work, const char *phase) {
    const ProtobufCFieldDescriptor *kind =
        work->assignment ? protobuf_c_message_descriptor_get_field(&berth__assignment__descriptor,
                                                                   work->assignment->work_case)
                         : NULL;
    int64_t began_at = TAKE_AS(work->phase_began_at, clock_now());
    if (kind)
        metric_observe(METRIC_STEP_TIME, LABELS("kind", kind->name, "phase", phase),
                       work->phase_began_at - began_at);
}

static void note_outcome(struct work *work) {
    struct sandbox *sandbox = work->sandbox;
    if (!work->assignment)
        return;
    Berth__Outcome outcome = work->outcome;
    Berth__Error reason = wire_error(&work->failure);
    if (work->failure.code < 0) {
        outcome = (Berth__Outcome)BERTH__OUTCOME__INIT;
        outcome.error = &reason;
        reason.code = reason.code ?: BERTH__CODE__CODE_OPERATION_FAILED;
    }
    sandbox->step = work->assignment->step;
    pb_free(TAKE_AS(sandbox->outcome, pb_copy(&outcome.base)));
}

static void on_recorded(void *arg, const struct error *err) {
    struct sandbox *sandbox = arg;
    struct work *work = sandbox->work;
    sandbox->unrecorded = err;
    if (err)
        log_warning("%s: %s", sandbox->id.text, err->message);
    /* A step that was done again could replace what the scheduler has been told is stored; and a restart
     * would bring an older network policy back. */
    bool matters = work->outcome.n_receipts ||
                   (work->assignment && work->assignment->work_case == BERTH__ASSIGNMENT__WORK_ENFORCE);
    if (err && matters && work->failure.code == 0) {
        work->failure = *err;
        sandbox->state = work->left;
        note_outcome(work);
    }
    work_next(work, NULL);
}

static void record(struct work *work) {
    struct sandbox *sandbox = work->sandbox;
    work->left = sandbox->state;
    end_phase(work, "work");
    if (work->failure.code < 0)
        log_request(LOG_LEVEL_WARNING, work_request_id(work), "%s: %s", sandbox->id.text,
                    work->failure.message);
    else
        sandbox->state = work->goal;
    note_outcome(work);
    /* A first record is flushed after the report: a power cut that lost it would leave nothing of the user's
     * behind. */
    if (sandbox->vm && !work->quiet)
        sandbox_save(sandbox, !work->is_first, on_recorded);
    else
        work_next(work, NULL);
}

/* Until the new VM has its record, a restart of the agent would go back to the old one's disk. */
static void retire_old_vm(struct work *work) {
    struct sandbox *sandbox = work->sandbox;
    if (sandbox->outgoing && !sandbox->unrecorded)
        vm_destroy(TAKE(sandbox->outgoing), NULL, NULL, NULL);
    work_next(work, NULL);
}

static void match_state(struct work *work) {
    struct sandbox *sandbox = work->sandbox;
    if (sandbox->state == STATE(RUNNING) && sandbox->vm->frozen_at)
        vm_thaw(sandbox->vm, work_next, work);
    else if (sandbox->state == STATE(PAUSED) && !sandbox->vm->frozen_at)
        vm_freeze(sandbox->vm, work_next, work);
    else
        work_next(work, NULL);
}

static void on_retimed(void *arg, const struct error *err) {
    struct sandbox *sandbox = arg;
    if (err)
        log_warning("%s: cannot set the guest's clock: %s", sandbox->id.text, err->message);
    sandbox->vm->clock_behind = false;
    work_resume(sandbox, NULL);
}

void stage_retime(struct work *work) {
    struct sandbox *sandbox = work->sandbox;
    struct error err;
    if (!vm_runs(sandbox->vm) || !sandbox->vm->clock_behind)
        work_next(work, NULL);
    else if (sandbox_configure(sandbox, sandbox->vm, sandbox->spec, false, RETIME_MS, on_retimed, &err) < 0)
        on_retimed(sandbox, &err);
}

/* A guest that has gone on serving was frozen only briefly, and its report need not wait. */
static void retime_before_serving(struct work *work) {
    if (!work->sandbox->vm || !work->sandbox->vm->relay.shut)
        work_next(work, NULL);
    else
        stage_retime(work);
}

static void tell(struct work *work) {
    struct sandbox *sandbox = work->sandbox;
    if (sandbox->state == STATE(RUNNING))
        relay_open(&sandbox->vm->relay);
    end_phase(work, "record");
    if (work->assignment)
        log_request(LOG_LEVEL_INFO, work_request_id(work), "%s is %s after step %ju", sandbox->id.text,
                    STATE_NAME(sandbox->state), (uintmax_t)sandbox->step);
    if (!work->quiet || work->wish)
        sandbox_report(sandbox, work->wish);
    if (sandbox->vm && work->is_first)
        sandbox_flush_record(sandbox);
    work_next(work, NULL);
}

static void finish(struct work *work) {
    struct sandbox *sandbox = work->sandbox;
    work_free(TAKE(sandbox->work));
    if (sandbox->next)
        work_assign(sandbox, TAKE(sandbox->next));
    else if (sandbox->vm)
        upkeep_plan(sandbox);
    else
        sandbox_forget(sandbox);
}

void work_next(void *arg, const struct error *err) {
    static stage_fn *const ENDING[] = {record, retire_old_vm, match_state, retime_before_serving,
                                       tell,   stage_retime,  finish};
    struct work *work = arg;
    if (err && work->ending)
        log_warning("%s: %s", work->sandbox->id.text, err->message);
    else if (err)
        work->failure = *err;
    if (!work->ending && (err || !*work->stage)) {
        stop_waiting(work);
        work->ending = true;
        work->stage = ENDING;
    }
    (*work->stage++)(work);
}

void work_resume(void *sandbox, const struct error *err) {
    work_next(((struct sandbox *)sandbox)->work, err);
}

void work_skip_rest(struct work *work) {
    work->stage = NO_STAGES;
    work_next(work, NULL);
}

/* ---- Crashes ---- */

static void on_halted(void *sandbox) {
    work_resume(sandbox, NULL);
}

static void halt(struct work *work) {
    vm_halt(work->sandbox->vm, on_halted);
}

static void on_vm_lost(void *arg, const struct error *err) {
    static stage_fn *const STAGES[] = {halt, NULL};
    struct sandbox *sandbox = arg;
    if (err->code == ERR_REBOOTED) {
        log_info("%s: %s", sandbox->id.text, err->message);
    } else {
        log_warning("%s has crashed: %s", sandbox->id.text, err->message);
        metric_add(METRIC_CRASHES, "", 1);
    }
    struct work *work = TAKE(sandbox->work);
    if (work && !work->ending) {
        error_set(&work->failure, ERR_OPERATION_FAILED, "the sandbox %s: %s", vm_end_verb(err), err->message);
        note_outcome(work);
    }
    work_free(work);
    sandbox->state = STATE(FAILED);
    sandbox->crash = *err;

    work_next(work_new(sandbox, NULL, STAGES), NULL);
}

const struct vm_owner SANDBOX_OWNER = {.lost = on_vm_lost};

/* The agent may have stopped while it had the guest frozen, so the VMM is told again. */
void work_adopt(void *arg) {
    struct sandbox *sandbox = arg;
    sandbox->vm->frozen_at = sandbox->state == STATE(RUNNING) ? clock_now() : 0;
    upkeep_restart(sandbox);
    struct work *work = work_new(sandbox, NULL, NO_STAGES);
    work->quiet = true;
    work_next(work, NULL);
}

/* ---- Assignments ---- */

static void on_evicted(void *arg) {
    struct sandbox *sandbox = arg;
    sandbox->evicting = false;
    pb_free(TAKE(sandbox->outcome));
    log_info("%s has left", sandbox->id.text);
    sandbox_report(sandbox, BERTH__WISH__WISH_NONE);
    AUTO_PB Berth__Assignment *next = TAKE(sandbox->next);
    sandbox_forget(sandbox);
    if (!next)
        return;
    sandbox = sandbox_add(next->sandbox_id, next->generation);
    work_assign(sandbox, TAKE(next));
}

static void evict(struct sandbox *sandbox, const Berth__Assignment *assignment) {
    bool deleted = assignment->state == STATE(DELETING) || assignment->state == STATE(DELETED);
    departed_add(sandbox->id.text, assignment->generation);
    work_free(TAKE(sandbox->work));
    pb_free(TAKE(sandbox->next));
    watch_stop(&sandbox->timer);
    sandbox->state = STATE(DELETED);
    if (sandbox->outgoing)
        vm_destroy(TAKE(sandbox->outgoing), NULL, NULL, NULL);
    sandbox->step = MAX(sandbox->step, assignment->step);
    if (TAKE_AS(sandbox->evicting, true))
        return;
    /* Callers of one that only sleeps keep their streams, for whichever node wakes it. */
    if (sandbox->vm)
        vm_destroy(TAKE(sandbox->vm), deleted ? &DELETED : NULL, on_evicted, sandbox);
    else
        on_evicted(sandbox);
}

static int check_possible(const struct sandbox *sandbox, const Berth__Assignment *assignment,
                          struct error *err) {
    bool is_save = assignment->work_case == BERTH__ASSIGNMENT__WORK_SAVE;
    /* Work that this version lacks arrives as none, with a field left over. */
    if (!assignment->work_case && assignment->base.n_unknown_fields)
        return error_set(err, ERR_OPERATION_FAILED,
                         "node %s does not know the step with the number %u; upgrade it", node.id,
                         assignment->base.unknown_fields[0].tag);
    if (assignment->work_case == BERTH__ASSIGNMENT__WORK_LOAD) {
        if (!sandbox->vm && departed_covers(sandbox->id.text, assignment->generation))
            return error_set(err, ERR_OPERATION_FAILED, "that VM of the sandbox has been ended already");
        return 0;
    }
    if (!sandbox->vm)
        return error_set(err, ERR_OPERATION_FAILED, "its node no longer has the sandbox");
    if (sandbox->state == STATE(FAILED) && assignment->work_case &&
        assignment->work_case != BERTH__ASSIGNMENT__WORK_ENFORCE &&
        !(is_save && assignment->save->kind == KIND(DISK)))
        return error_set(err, ERR_OPERATION_FAILED, "the sandbox %s: %s", vm_end_verb(&sandbox->crash),
                         sandbox->crash.message);
    if (assignment->if_idle && !upkeep_is_idle(sandbox))
        return error_set(err, ERR_CONFLICT, "the sandbox is in use again");
    return 0;
}

static void take_network_policy(struct sandbox *sandbox, Berth__Assignment *assignment) {
    if (pb_equal(sandbox->network_policy, assignment->network_policy))
        return;
    pb_free(TAKE_AS(sandbox->network_policy, TAKE(assignment->network_policy)));
    if (sandbox->vm && sandbox->vm->egress)
        egress_set(sandbox->vm->egress, sandbox->id.text, sandbox->network_policy);
}

static void await_gateway(struct work *work) {
    if (work->sandbox->vm->egress)
        egress_await(work->sandbox->vm->egress, ENFORCE_MS, work_next, work);
    else
        work_next(work, NULL);
}

static void begin(struct sandbox *sandbox, Berth__Assignment *assignment) {
    static stage_fn *const PAUSE[] = {stage_shut, stage_flush, stage_freeze, NULL};
    static stage_fn *const ENFORCE[] = {await_gateway, NULL};
    struct work *work = work_new(sandbox, assignment, NO_STAGES);
    Berth__Policy policy = policy_over(assignment->policy, NULL);
    /* The guest learns the new idle limit with the time. */
    if (sandbox->vm && policy.idle_timeout_ms != sandbox->policy.idle_timeout_ms)
        sandbox->vm->clock_behind = true;
    sandbox->policy = policy;
    take_network_policy(sandbox, assignment);
    struct error err;
    if (check_possible(sandbox, assignment, &err) < 0) {
        work_next(work, &err);
        return;
    }
    switch (assignment->work_case) {
    case BERTH__ASSIGNMENT__WORK_LOAD:
        load_plan(work);
        break;
    case BERTH__ASSIGNMENT__WORK_SAVE:
        save_plan(work);
        break;
    case BERTH__ASSIGNMENT__WORK_PAUSE:
        work->stage = PAUSE;
        work->goal = STATE(PAUSED);
        sandbox->idle_wished_at = 0;
        break;
    case BERTH__ASSIGNMENT__WORK_ENFORCE:
        work->stage = ENFORCE;
        break;
    case BERTH__ASSIGNMENT__WORK_RESUME:
        work->goal = STATE(RUNNING);
        sandbox->vm->active_at = clock_now();
        break;
    default:
        if (sandbox->state != STATE(FAILED) &&
            (assignment->state == STATE(RUNNING) || assignment->state == STATE(PAUSED)))
            work->goal = assignment->state;
    }
    work_next(work, NULL);
}

void work_assign(struct sandbox *sandbox, Berth__Assignment *given) {
    AUTO_PB Berth__Assignment *assignment = given;
    /* It is late, or else the scheduler's database has been restored and must learn how things are. */
    if (assignment->generation < sandbox->generation) {
        if (sandbox->vm && !sandbox->work)
            sandbox_report(sandbox, BERTH__WISH__WISH_NONE);
        return;
    }
    sandbox->generation = assignment->generation;
    const Berth__Assignment *current = sandbox->next ?: sandbox->work ? sandbox->work->assignment : NULL;
    if (assignment->work_case == BERTH__ASSIGNMENT__WORK_EVICT) {
        evict(sandbox, assignment);
    } else if (current && assignment->step <= current->step) {
        return;
    } else if (sandbox->work || sandbox->evicting) {
        pb_free(TAKE_AS(sandbox->next, TAKE(assignment)));
        save_give_way(sandbox->work);
    } else if (assignment->step > sandbox->step || !sandbox->vm) {
        begin(sandbox, TAKE(assignment));
    } else {
        /* A migration changes policies with no step. */
        if (assignment->step == sandbox->step)
            sandbox->policy = policy_over(assignment->policy, NULL);
        sandbox_report(sandbox, BERTH__WISH__WISH_NONE);
        upkeep_plan(sandbox);
    }
}
