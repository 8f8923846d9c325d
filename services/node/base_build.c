#include "base_build.h"

#include "base/clock.h"
#include "bus/bus.h"
#include "model/wire_error.h"
#include "node.h"
#include "node.pb-c.h"
#include "pool/pool.h"
#include "service/service.h"
#include "subjects.h"
#include "vm.h"

/* What this reads is in the snapshot's page cache, which every clone shares. */
#define EXERCISE "/bin/true; bash -c :; python3 -c pass; sync"

enum {
    FETCH_ASK_MS = 3000,
    FETCH_RETRY_MS = 100,
    FETCH_LIMIT_MS = 240000,
    BOOT_ATTEMPTS = 3
};

struct build {
    const char *base_id, *digest;
    const Berth__Resources *resources;
    done_fn *done;
    void *ctx;
    int64_t started_at;
    int boots;
    struct watch retry;
    struct vm *vm;
    int state_fd;
};

static void boot(struct build *build);

static void finish(void *arg, const struct error *err) {
    AUTO_FREE struct build *build = arg;
    struct error failure;
    if (build->vm)
        vm_destroy(build->vm, NULL, NULL, NULL);
    close_at(&build->state_fd);
    if (err)
        error_set(&failure, ERR_OPERATION_FAILED, "cannot prepare the template: %s", err->message);
    build->done(build->ctx, err ? &failure : NULL);
}

static bool failed(struct build *build, const struct error *err) {
    if (err)
        finish(build, err);
    return err;
}

static int publish_files(const struct vm *vm, const void *base_id, struct error *err) {
    struct path draft = pool_path(POOL_VMS, vm->id.text, ""), final = pool_path(POOL_BASES, base_id, "");
    AUTO_DIR DIR *dir = opendir(draft.text);
    DIR_FOREACH (entry, dir) {
        struct path file = path_of("%s/%s", draft.text, entry->d_name);
        if (entry->d_type == DT_SOCK)
            (void)unlink(file.text);
        else if (chmod(file.text, 0444) < 0)
            return error_errno(err, "cannot seal %s", file.text);
        else if (file_sync(file.text, err) < 0)
            return err->code;
    }
    if (rename(draft.text, final.text) < 0)
        return error_errno(err, "cannot finish %s", final.text);
    return file_sync(final.text, err);
}

/* Only now that its VMM is gone does nothing hold the files open for writing. */
static void on_halted(void *arg) {
    struct build *build = arg;
    vm_work(build->vm, publish_files, xstrdup(build->base_id), finish);
}

static void on_saved(void *arg, const struct error *err) {
    struct build *build = arg;
    if (!failed(build, err))
        vm_halt(build->vm, NULL, on_halted);
}

static void on_paused(void *arg, const struct error *err) {
    struct build *build = arg;
    struct error cause;
    if (failed(build, err))
        return;
    build->state_fd =
        open(POOL_PATH(POOL_VMS, build->vm->id.text, POOL_STATE), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (build->state_fd < 0 && error_errno(&cause, "cannot create the state file") < 0)
        finish(build, &cause);
    else
        vm_save(build->vm, build->state_fd, on_saved);
}

static void on_exercised(void *arg, const struct error *err) {
    struct build *build = arg;
    if (!failed(build, err))
        vm_pause(build->vm, on_paused);
}

static void on_configured(void *arg, const struct error *err) {
    struct build *build = arg;
    if (!failed(build, err))
        vm_exercise(build->vm, EXERCISE, on_exercised);
}

static void on_prepared(void *arg, const struct error *err) {
    struct build *build = arg;
    if (!failed(build, err))
        vm_configure(build->vm, "", "base", NULL, on_configured);
}

static void on_booted(void *arg) {
    struct build *build = arg;
    Berth__Guest__Prepare prepare = BERTH__GUEST__PREPARE__INIT;
    prepare.file_system_bytes = build->resources->disk_mib * MIB;
    vm_call(build->vm, GUEST_REQUEST(PREPARE, prepare, &prepare), on_prepared);
}

/* A launch is lost if berth-priv dies in the middle of it, so one failure proves nothing. */
static void on_lost(void *arg, const struct error *err) {
    struct build *build = arg;
    if (build->boots >= BOOT_ATTEMPTS || err->code == -ETIMEDOUT) {
        finish(build, err);
        return;
    }
    vm_destroy(TAKE(build->vm), NULL, NULL, NULL);
    close_at(&build->state_fd);
    boot(build);
}

static void boot(struct build *build) {
    static const struct vm_owner OWNER = {on_booted, on_lost};
    build->boots++;
    service_progress("Booting the template once, with %u vCPU and %u MiB", build->resources->vcpu,
                     build->resources->memory_mib);
    build->vm = vm_boot(build->digest, build->resources, &OWNER, build);
}

static void fetch(void *arg);

static void on_fetched(void *arg, const struct bus_message *message, const struct error *err) {
    struct build *build = arg;
    struct error cause;
    /* berth-volume merges repeats, so asking again serves a long transfer and a restart alike. */
    if (err && clock_monotonic_ms() - build->started_at < FETCH_LIMIT_MS) {
        watch_after(&build->retry, FETCH_RETRY_MS, fetch, build);
        return;
    }
    AUTO_PB Berth__MaterialiseReply *reply =
        message ? pb_unpack(&berth__materialise_reply__descriptor, message->data, message->size) : NULL;
    if (reply && !reply->error) {
        boot(build);
        return;
    }
    error_set(&cause, -EIO, "berth-volume: %s", reply ? reply->error->message : "no usable answer");
    finish(build, &cause);
}

static void fetch(void *arg) {
    struct build *build = arg;
    Berth__Materialise request = BERTH__MATERIALISE__INIT;
    request.template_digest = (char *)build->digest;
    bus_request(SUBJECT(SUBJECT_VOLUME, node.id), &request.base, FETCH_ASK_MS, on_fetched, build);
}

void base_build(const char *base_id, const char *template_digest, const Berth__Resources *resources,
                done_fn *done, void *ctx) {
    struct build *build = NEW(struct build);
    *build = (struct build){.base_id = base_id,
                            .digest = template_digest,
                            .resources = resources,
                            .done = done,
                            .ctx = ctx,
                            .started_at = clock_monotonic_ms(),
                            .state_fd = -1};
    fetch(build);
}
