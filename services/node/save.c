#include "save.h"

#include "base/clock.h"
#include "base/log.h"
#include "model/wire_error.h"
#include "settings/settings.h"
#include "upkeep.h"

enum {
    /* For a guest to kill what has outlasted a stop's grace period. */
    KILL_MS = 15000
};

static const Berth__Save *order(const struct work *work) {
    return work->assignment->save;
}

static void on_flushed(void *arg, const struct error *err) {
    struct sandbox *sandbox = arg;
    if (err)
        log_warning("%s has not flushed its files: %s", sandbox->id.text, err->message);
    sandbox->work->outcome.unflushed = err != NULL;
    work_resume(sandbox, NULL);
}

/* A paused guest has flushed before it was frozen. */
void stage_flush(struct work *work) {
    if (vm_runs(work->sandbox->vm))
        vm_call(work->sandbox->vm, GUEST_REQUEST(FLUSH, flush, PB_EMPTY),
                setting_int("node.flush_timeout_s") * SECOND_MS, on_flushed);
    else
        work_next(work, NULL);
}

void stage_shut(struct work *work) {
    work->sandbox->vm->relay.shut = true;
    work_next(work, NULL);
}

void stage_freeze(struct work *work) {
    struct sandbox *sandbox = work->sandbox;
    if (vm_runs(sandbox->vm))
        vm_freeze(sandbox->vm, work_next, work);
    else
        work_next(work, NULL);
}

static int64_t grace_of(const struct work *work) {
    return order(work)->grace_ms ?: setting_int("node.stop_grace_s") * SECOND_MS;
}

static void thaw_if_paused(struct work *work) {
    struct vm *vm = work->sandbox->vm;
    if (vm->state == VM_RUNNING && vm->frozen_at)
        vm_thaw(vm, work_next, work);
    else
        work_next(work, NULL);
}

static void on_terminated(void *arg, const struct error *err) {
    struct sandbox *sandbox = arg;
    if (err)
        log_warning("%s has not ended its processes: %s", sandbox->id.text, err->message);
    sandbox->work->outcome.graceful = !err;
    work_resume(sandbox, NULL);
}

static void terminate(struct work *work) {
    Berth__Guest__Terminate request = BERTH__GUEST__TERMINATE__INIT;
    request.grace_ms = grace_of(work);
    if (vm_runs(work->sandbox->vm))
        vm_call(work->sandbox->vm, GUEST_REQUEST(TERMINATE, terminate, &request), grace_of(work) + KILL_MS,
                on_terminated);
    else
        work_next(work, NULL);
}

void save_capture(struct work *work, const char *id, Berth__Kind kind, Berth__Origin origin,
                  Berth__Tenure tenure, image_fn *done) {
    struct sandbox *sandbox = work->sandbox;
    Berth__Image about = BERTH__IMAGE__INIT;
    about.id = (char *)id;
    about.kind = kind;
    about.origin = origin;
    about.sandbox_id = sandbox->id.text;
    about.organization_id = sandbox->spec->organization_id;
    about.template_digest = sandbox->spec->template_digest;
    about.template_disk = sandbox->spec->template_disk;
    about.resources = sandbox->spec->resources;
    sandbox->vm->was_frozen_us = 0;
    capture_start(&work->capture, sandbox->vm, &about, tenure, done, work);
}

static void on_captured(void *arg, struct image *image, const struct error *err) {
    struct work *work = arg;
    work->image = image;
    work->outcome.frozen_us = work->sandbox->vm->was_frozen_us;
    work_next(work, err);
}

/* One that is to be uploaded is kept only once it has been. */
static Berth__Tenure tenure_of(const Berth__Save *save) {
    if (save->origin == ORIGIN(FORK))
        return TENURE(FORK);
    return save->n_uploads ? TENURE(PASSING) : TENURE(OWNED);
}

static void capture(struct work *work) {
    const Berth__Save *save = order(work);
    if (!id_valid(save->image_id, SNAPSHOT_ID_PREFIX))
        work_next(work, &(struct error){ERR_INVALID_REQUEST, "the assignment is malformed"});
    else
        save_capture(work, save->image_id, save->kind, save->origin, tenure_of(save), on_captured);
}

static const struct error GAVE_WAY = {ERR_OPERATION_FAILED, "the snapshot gave way to the next step"};

bool save_is_at_interval(const struct work *work) {
    return work && work->assignment && work->assignment->work_case == BERTH__ASSIGNMENT__WORK_SAVE &&
           order(work)->origin == ORIGIN(INTERVAL);
}

void save_give_way(struct work *work) {
    if (save_is_at_interval(work) && work->ask)
        work_next(work, &GAVE_WAY);
}

static void upload(struct work *work);

static void on_uploaded(void *arg, const Berth__TransferReply *reply, const struct error *err) {
    struct work *work = arg;
    Berth__Outcome *outcome = &work->outcome;
    image_release(&work->want.image);
    if (err || !reply->receipt || !reply->receipt->stored) {
        work_next(work, err ?: &(struct error){-EPROTO, "berth-volume gave no receipt"});
        return;
    }
    outcome->receipts = xrealloc(outcome->receipts, outcome->n_receipts + 1, sizeof(void *));
    outcome->receipts[outcome->n_receipts++] = pb_copy(&reply->receipt->base);
    upload(work);
}

static void upload(struct work *work) {
    const Berth__Save *save = order(work);
    Berth__Transfer request = BERTH__TRANSFER__INIT;
    if (work->sandbox->next && save_is_at_interval(work)) {
        work_next(work, &GAVE_WAY);
        return;
    }
    /* An older snapshot that has been deleted meanwhile is passed over. */
    while (!work->want.image && work->uploads_begun < save->n_uploads) {
        request.upload = save->uploads[work->uploads_begun++];
        work->want.image = image_hold_id(request.upload->image_id);
    }
    if (!work->want.image) {
        work_next(work, NULL);
        return;
    }
    request.organization_id = work->sandbox->spec->organization_id;
    request.request_id = work_request_id(work);
    request.directory = work->want.image->name.text;
    request.work_case = BERTH__TRANSFER__WORK_UPLOAD;
    ask_transfer(&work->ask, &request, on_uploaded, work);
}

static void shelve(struct work *work) {
    struct sandbox *sandbox = work->sandbox;
    const Berth__Save *save = order(work);

    if (!work->image) {
        work_next(work, NULL);
        return;
    }
    if (save->n_uploads)
        image_set_tenure(work->image, TENURE(CACHED));
    if (save->n_uploads && !vm_runs(sandbox->vm))
        sandbox->vm->stored_as = id_from(save->image_id);
    if (save->kind == KIND(FULL))
        sandbox_set_resume_point(sandbox, image_hold(work->image));
    if (save->origin == ORIGIN(INTERVAL))
        upkeep_note_durable(sandbox);
    work_next(work, NULL);
}

/* A slow upload must not leave the guest's clock behind for as long as it takes. */
static void retime_if_slow(struct work *work) {
    if (order(work)->n_uploads)
        stage_retime(work);
    else
        work_next(work, NULL);
}

void save_plan(struct work *work) {
    static stage_fn *const UPLOAD[] = {upload, shelve, NULL};
    /* Nothing boots a fork's disk: its children have the memory, with whatever is yet to be written. */
    static stage_fn *const FORK[] = {capture, shelve, NULL};
    /* The guest flushes while it runs, so that the disk of a full snapshot can be booted too. */
    static stage_fn *const SNAPSHOT[] = {stage_flush, capture, retime_if_slow, upload, shelve, NULL};
    /* It stays frozen until it is evicted, so that what is stored is the last that it did. */
    static stage_fn *const LEAVE[] = {stage_shut, stage_flush, stage_freeze, capture, upload, shelve, NULL};
    static stage_fn *const SHUT_DOWN[] = {stage_shut,   thaw_if_paused, stage_retime, terminate, stage_flush,
                                          stage_freeze, capture,        upload,       shelve,    NULL};
    const Berth__Save *save = order(work);
    bool stops = save->origin == ORIGIN(STOP), leaves = stops || save->origin == ORIGIN(SUSPEND);
    if (!*save->image_id)
        work->stage = UPLOAD;
    else if (leaves)
        work->stage = stops && grace_of(work) > 0 ? SHUT_DOWN : LEAVE;
    else
        work->stage = save->origin == ORIGIN(FORK) ? FORK : SNAPSHOT;
    if (leaves && work->sandbox->state == STATE(RUNNING))
        work->goal = STATE(PAUSED);
}
