#include "base_build.h"

#include "ask.h"
#include "model/spec.h"
#include "model/wire_error.h"
#include "service/service.h"
#include "startup.h"

/* What this reads is in the snapshot's page cache, which every clone shares. */
#define EXERCISE "/bin/true; bash -c :; python3 -c pass; sync"

enum {
    BOOT_ATTEMPTS = 3
};

struct build {
    Berth__SandboxSpec *spec;
    image_fn *done;
    void *ctx;
    int boots;
    struct ask *ask;
    struct vm *vm;
    struct capture *capture;
};

static void boot(struct build *build);

static void drop_vm(struct build *build) {
    capture_cancel(&build->capture);
    if (build->vm)
        vm_destroy(TAKE(build->vm), NULL, NULL, NULL);
}

static void finish(void *arg, struct image *image, const struct error *err) {
    AUTO_FREE struct build *build = arg;
    struct error failure;
    drop_vm(build);
    if (err)
        error_set(&failure, ERR_OPERATION_FAILED, "cannot prepare the template: %s", err->message);
    if (err && err->code == ERR_FORBIDDEN)
        failure.code = err->code;
    pb_free(build->spec);
    build->done(build->ctx, image, err ? &failure : NULL);
}

static bool failed(struct build *build, const struct error *err) {
    if (err)
        finish(build, NULL, err);
    return err;
}

static void on_frozen(void *arg, const struct error *err) {
    struct build *build = arg;
    struct id id = id_new(BASE_ID_PREFIX);
    Berth__Image about = BERTH__IMAGE__INIT;
    about.id = id.text;
    about.origin = ORIGIN(BASE);
    about.template_digest = build->spec->template_digest;
    about.template_disk = build->spec->template_disk;
    about.organization_id = about.template_disk ? build->spec->organization_id : "";
    about.resources = build->spec->resources;
    if (!failed(build, err))
        capture_start(&build->capture, build->vm, &about, TENURE(PASSING), finish, build);
}

static void on_exercised(void *arg, const struct error *err) {
    struct build *build = arg;
    if (!failed(build, err))
        vm_freeze(build->vm, on_frozen, build);
}

static void on_started(void *arg, const struct error *err) {
    struct build *build = arg;
    if (!failed(build, err))
        vm_exercise(build->vm, EXERCISE, on_exercised);
}

static void on_configured(void *arg, const struct error *err) {
    struct build *build = arg;
    if (!failed(build, err))
        startup_run(build->vm, build->spec->config, on_started);
}

static void on_prepared(void *arg, const struct error *err) {
    struct build *build = arg;
    Berth__Guest__Configure identity = BERTH__GUEST__CONFIGURE__INIT;
    identity.hostname = "base";
    identity.config = build->spec->config;
    if (!failed(build, err))
        vm_configure(build->vm, &identity, GUEST_TIMEOUT_MS, on_configured);
}

static void on_booted(void *arg) {
    vm_prepare(((struct build *)arg)->vm, false, on_prepared);
}

/* A launch is lost if berth-priv dies in the middle of it, so one failure proves nothing. */
static void on_lost(void *arg, const struct error *err) {
    struct build *build = arg;
    drop_vm(build);
    if (build->boots >= BOOT_ATTEMPTS || err->code == -ETIMEDOUT)
        finish(build, NULL, err);
    else
        boot(build);
}

static void on_fetched(void *arg, const Berth__TransferReply *reply, const struct error *err) {
    static const struct vm_owner OWNER = {on_booted, on_lost};
    struct build *build = arg;
    if (failed(build, err))
        return;
    const Berth__SandboxSpec *spec = build->spec;
    struct path name =
        path_of("%s", spec->template_disk ? POOL_CACHE_NAME(spec->organization_id, spec->template_disk->id)
                                          : spec->template_digest + strlen(DIGEST_PREFIX));
    service_progress("Booting the template once, with %u vCPU and %u MiB", spec->resources->vcpu,
                     spec->resources->memory_mib);
    build->vm = vm_boot(POOL_PATH(POOL_CACHE, name.text, POOL_DISK), spec->resources, &OWNER, build);
}

static void boot(struct build *build) {
    Berth__Transfer request = BERTH__TRANSFER__INIT;
    request.work_case = BERTH__TRANSFER__WORK_TEMPLATE;
    request.template_ = build->spec->template_digest;
    request.template_disk = build->spec->template_disk;
    request.organization_id = build->spec->organization_id;
    build->boots++;
    ask_transfer(&build->ask, &request, on_fetched, build);
}

void base_build(const Berth__SandboxSpec *spec, image_fn *done, void *ctx) {
    struct build *build = NEW(struct build);
    *build = (struct build){.spec = pb_copy(&spec->base), .done = done, .ctx = ctx};
    boot(build);
}
