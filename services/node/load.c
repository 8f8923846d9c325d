#include "load.h"

#include "base/clock.h"
#include "base/log.h"
#include "model/platform.h"
#include "model/policy.h"
#include "model/wire_error.h"
#include "node.h"
#include "save.h"
#include "service/metrics.h"
#include "startup.h"
#include "upkeep.h"
#include "warm.h"

enum {
    START_ATTEMPTS = 3,
    NETWORK_MS = 10000
};

static const Berth__Load *order(const struct work *work) {
    return work->assignment->load;
}

static bool is_snapshot(const struct image *image) {
    return image && image->about->origin != ORIGIN(BASE);
}

static void end_phase(struct work *work, const char *phase) {
    int64_t began_at = TAKE_AS(work->load_phase_began_at, clock_now());
    metric_observe(METRIC_LOAD_TIME, LABELS("phase", phase), work->load_phase_began_at - began_at);
}

/* A recovery that cannot resume boots the current disk instead. */
static void fail_or_reboot(struct work *work, const struct error *err);

/* ---- The image ---- */

static int check_order(const struct work *work, struct error *err) {
    const Berth__Load *load = order(work);
    if (want_check(load, err) < 0)
        return err->code;
    if (load->recovery && work->sandbox->state != STATE(FAILED))
        return error_set(err, ERR_OPERATION_FAILED, "its node has no crashed sandbox to recover");
    return 0;
}

static void find_image(struct work *work) {
    const Berth__Load *load = order(work);
    struct error err;
    if (check_order(work, &err) < 0) {
        work_next(work, &err);
    } else if (load->recovery) {
        work->boots = load->recovery != RECOVERY(RESUME);
        work->want.image = work->boots ? NULL : image_hold(work->sandbox->resume_point);
        if (work->boots || work->want.image)
            work_next(work, NULL);
        else
            fail_or_reboot(work, &(struct error){-ENOENT, "it has no full snapshot yet"});
    } else if (!*load->image_id || load->stored) {
        work->want.request_id = work_request_id(work);
        if (want_image(&work->want, load, work_next, work))
            work_next(work, NULL);
    } else {
        work->want.image = image_hold_id(load->image_id);
        error_set(&err, ERR_NOT_FOUND, "the node no longer has the snapshot");
        work_next(work, work->want.image ? NULL : &err);
    }
}

static void on_authorized(void *work, const struct error *err) {
    if (err)
        fail_or_reboot(work, err);
    else
        work_next(work, NULL);
}

static void authorize(struct work *work) {
    const struct image *image = work->want.image;
    struct error err;
    if (!image || !*image->about->organization_id) {
        work_next(work, NULL);
    } else if (!work->boots && !platform_can_load(node.platform, image->about->platform)) {
        error_set(&err, ERR_FAILED_PRECONDITION,
                  "the node cannot load the snapshot's memory, which needs \"%s\"; " PLATFORM_ADVICE,
                  image->about->platform);
        fail_or_reboot(work, &err);
    } else {
        ask_unwrap(&work->ask, order(work)->spec->organization_id, on_authorized, work);
    }
}

static void on_disk_kept(void *arg, struct image *image, const struct error *err) {
    struct work *work = arg;
    work->image = image;
    on_authorized(work, err);
}

static void keep_crashed_disk(struct work *work) {
    work->kept_disk_id = id_new(SNAPSHOT_ID_PREFIX);
    if (order(work)->recovery && !work->boots)
        save_capture(work, work->kept_disk_id.text, KIND(DISK), ORIGIN(CRASH), TENURE(OWNED), on_disk_kept);
    else
        work_next(work, NULL);
}

/* ---- The VM ---- */

static void start_vm(struct work *work);

static void on_incoming_lost(void *arg, const struct error *err) {
    struct work *work = ((struct sandbox *)arg)->work;
    vm_destroy(TAKE(work->incoming), NULL, NULL, NULL);
    if (work->attempts >= START_ATTEMPTS || err->code == -ETIMEDOUT || err->code == -ENOSPC) {
        fail_or_reboot(work, err);
        return;
    }
    log_warning("%s: trying another VM: %s", work->sandbox->id.text, err->message);
    start_vm(work);
}

/* A sandbox is of use without a network, which it gets as soon as there is one. */
static void on_network(void *arg, const struct error *err) {
    struct sandbox *sandbox = arg;
    if (err)
        log_warning("%s starts without a network: %s", sandbox->id.text, err->message);
    end_phase(sandbox->work, "network");
    work_resume(sandbox, NULL);
}

/* A start command that fails now must not keep a sandbox's owner from its disk. */
static void on_started(void *arg, const struct error *err) {
    struct sandbox *sandbox = arg;
    if (err)
        log_warning("%s: %s", sandbox->id.text, err->message);
    end_phase(sandbox->work, "guest");
    egress_await(sandbox->work->incoming->egress, NETWORK_MS, on_network, sandbox);
}

static void on_configured(void *sandbox, const struct error *err) {
    const struct work *work = ((struct sandbox *)sandbox)->work;
    if (err)
        on_incoming_lost(sandbox, err);
    else if (work->boots)
        startup_run(work->incoming, order(work)->spec->config, on_started);
    else
        on_started(sandbox, NULL);
}

static void configure(void *arg, const struct error *failure) {
    struct sandbox *sandbox = arg;
    const struct work *work = sandbox->work;
    struct error err;
    if (failure)
        on_incoming_lost(sandbox, failure);
    else if (sandbox_configure(sandbox, work->incoming, order(work)->spec, !order(work)->same_epoch,
                               GUEST_TIMEOUT_MS, on_configured, &err) < 0)
        work_resume(sandbox, &err);
}

static void on_incoming_ready(void *sandbox) {
    struct work *work = ((struct sandbox *)sandbox)->work;
    const struct image *image = work->want.image;
    end_phase(work, "vm");
    if (work->boots)
        vm_prepare(work->incoming,
                   !image || image->about->resources->disk_mib == order(work)->spec->resources->disk_mib,
                   configure);
    else
        configure(sandbox, NULL);
}

static void start_vm(struct work *work) {
    static const struct vm_owner OWNER = {on_incoming_ready, on_incoming_lost};
    struct sandbox *sandbox = work->sandbox;
    struct image *image = work->want.image;
    const Berth__Resources *resources = order(work)->spec->resources;
    struct error err;
    if (++work->attempts == 1)
        end_phase(work, "image");
    if (!work->boots && work->attempts == 1 && work->assignment->generation == 1)
        warm_note_create(order(work));
    work->incoming = work->boots ? NULL : warm_claim(image, &OWNER, sandbox);
    work->outcome.from_pool = work->incoming && work->incoming->state == VM_RUNNING;
    metric_add(METRIC_POOL_CLAIMS, LABELS("result", work->outcome.from_pool ? "hit" : "miss"), 1);
    /* One that replaces another takes no more room than it had. */
    if (!work->incoming && !sandbox->vm && node_check_pressure(&err) < 0) {
        work_next(work, &err);
        return;
    }
    if (work->boots)
        work->incoming = vm_boot(image ? POOL_PATH(POOL_IMAGES, image->name.text, POOL_DISK)
                                       : POOL_PATH(POOL_VMS, sandbox->vm->id.text, POOL_DISK),
                                 resources, &OWNER, sandbox);
    else if (!work->incoming)
        work->incoming = vm_load(image, false, &OWNER, sandbox);
    egress_set(work->incoming->egress, sandbox->id.text, sandbox->network_policy);
    if (work->outcome.from_pool && work->incoming->frozen_at)
        vm_thaw(work->incoming, configure, sandbox);
    else if (work->outcome.from_pool)
        on_incoming_ready(sandbox);
}

static void take_over(struct work *work) {
    struct sandbox *sandbox = work->sandbox;
    struct image *loaded = !work->boots && is_snapshot(work->want.image) ? work->want.image : NULL;
    if (sandbox->outgoing)
        vm_destroy(sandbox->vm, NULL, NULL, NULL);
    else if (sandbox->vm)
        vm_halt(sandbox->outgoing = sandbox->vm, NULL);
    sandbox->vm = TAKE(work->incoming);
    vm_hand_over(sandbox->vm, &SANDBOX_OWNER, sandbox);
    sandbox->state = STATE(RUNNING);
    sandbox->crash = (struct error){0};
    pb_free(TAKE_AS(sandbox->spec, pb_copy(&order(work)->spec->base)));
    sandbox_set_resume_point(sandbox, image_hold(loaded));
    upkeep_restart(sandbox);

    work->outcome.not_resumed = work->not_resumed.message;
    if (work->image) {

        work->outcome.kept_disk_id = work->kept_disk_id.text;
        work->outcome.resumed_at = loaded ? loaded->about->created_at : 0;
    }
    work_next(work, NULL);
}

static void fail_or_reboot(struct work *work, const struct error *err) {
    static stage_fn *const REBOOT[] = {start_vm, take_over, NULL};
    if (!order(work)->recovery || work->boots) {
        struct error cause = *err;
        cause.code = err->code == -ENOSPC ? ERR_CAPACITY_UNAVAILABLE : err->code;
        work_next(work, &cause);
        return;
    }
    work->not_resumed = *err;
    work->boots = true;
    work->attempts = 0;
    want_done(&work->want);
    if (work->image)
        image_set_tenure(work->image, TENURE(PASSING));
    image_release(&work->image);
    work->stage = REBOOT;
    work_next(work, NULL);
}

void load_plan(struct work *work) {
    static stage_fn *const STAGES[] = {find_image, authorize, keep_crashed_disk, start_vm, take_over, NULL};
    work->stage = STAGES;
    work->goal = STATE(RUNNING);
    work->boots = order(work)->boot;
    work->load_phase_began_at = clock_now();
}
