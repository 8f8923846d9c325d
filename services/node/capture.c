#include "capture.h"

#include "base/clock.h"
#include "harvest.h"
#include "model/spec.h"
#include "model/wire_error.h"
#include "node.h"
#include "priv_client.h"

typedef void stage_fn(struct capture *capture);

struct capture {
    /* NULL once it is cancelled. Workers use neither this nor the VM. */
    struct capture **handle;
    struct vm *vm;
    image_fn *done;
    void *ctx;
    stage_fn *const *stage;
    bool with_worker, froze;
    struct error failure;

    Berth__Image *about;
    Berth__Tenure tenure;
    struct id name, vm_id;
    int disk;
    struct harvest harvest;
};

static bool is_full(const struct capture *capture) {
    return capture->about->kind == KIND(FULL);
}

/* ---- On a worker ---- */

static int open_own(const struct capture *capture, const char *file) {
    return open(POOL_PATH(POOL_IMAGES, capture->name.text, file), O_WRONLY | O_CLOEXEC);
}

static int prepare_memory(struct capture *capture, struct error *err) {
    char *base_id = capture->about->base_id;
    if (harvest_prepare(&capture->harvest, capture->about->resources->memory_mib * MIB,
                        streq(capture->harvest.parent.text, base_id), err) < 0)
        return err->code;
    if (capture->harvest.mapped < 0 && *base_id)
        *base_id = '\0';
    return 0;
}

static int prepare_files(void *arg, struct error *err) {
    struct capture *capture = arg;
    if (image_draft_make(capture->name.text, 0644, err) < 0)
        return err->code;
    capture->disk = open(POOL_PATH(POOL_VMS, capture->vm_id.text, POOL_DISK), O_RDONLY | O_CLOEXEC);
    if (capture->disk < 0)
        return error_errno(err, "cannot open the VM's disk");
    if (is_full(capture) && prepare_memory(capture, err) < 0)
        return err->code;
    return fdatasync(capture->disk) < 0 ? error_errno(err, "cannot flush the VM's disk") : 0;
}

static int copy_instant(void *arg, struct error *err) {
    struct capture *capture = arg;
    AUTO_CLOSE int disk = open_own(capture, POOL_DISK);
    if (disk < 0 || file_clone_into(capture->disk, disk) < 0)
        return error_errno(err, "cannot clone the VM's disk");
    /* The rest is the output of commands that a boot would not know. */
    if (!is_full(capture) && ftruncate(disk, (off_t)(capture->about->resources->disk_mib * MIB)) < 0)
        return error_errno(err, "cannot size the snapshot's disk");
    return is_full(capture) ? capture->harvest.harvester->collect(&capture->harvest, err) : 0;
}

/* A copy, since the VMM can write its own file at any time. */
static int copy_state(const struct capture *capture, struct error *err) {
    AUTO_BYTES struct bytes state = {0};
    AUTO_CLOSE int fd = open_own(capture, POOL_STATE);
    if (file_read(POOL_PATH(POOL_VMS, capture->vm_id.text, POOL_STATE), POOL_STATE_MAX, &state, err) < 0)
        return err->code;
    return write_all(fd, state.data, state.size) < 0 ? error_errno(err, "cannot write the VM's state") : 0;
}

static int finish_files(void *arg, struct error *err) {
    struct capture *capture = arg;
    if (is_full(capture) && (copy_state(capture, err) < 0 || harvest_finish(&capture->harvest, err) < 0))
        return err->code;

    return image_draft_seal(capture->name.text, capture->about, capture->tenure, err);
}

static int undo_files(void *arg, struct error *err) {
    struct capture *capture = arg;
    capture->harvest.harvester->undo(&capture->harvest);
    return 0;
}

/* ---- On the loop ---- */

static void capture_free(struct capture *capture) {
    close_at(&capture->disk);
    harvest_done(&capture->harvest);
    pb_free(capture->about);
    free(capture);
}

static void abandon(struct capture *capture) {
    local_forget(&priv, capture);
    image_draft_abandon(capture->name.text);
    capture_free(capture);
}

static void conclude(struct capture *capture) {
    struct error err = capture->failure;
    image_fn *done = capture->done;
    void *ctx = capture->ctx;
    *capture->handle = NULL;
    struct image *image =
        err.code < 0 ? NULL : image_add(capture->name.text, capture->about, capture->tenure);
    (image ? capture_free : abandon)(capture);
    if (err.code == -ENOSPC)
        error_set(&err, ERR_CAPACITY_UNAVAILABLE, "the node's pool is too full for a snapshot: %s",
                  PATH("%s", err.message));
    else if (!image)
        err.code = ERR_OPERATION_FAILED;
    done(ctx, image, image ? NULL : &err);
}

static stage_fn thaw, undo;

/* After a failure only the thaw, the undoing and the conclusion remain. */
static void advance(void *arg, const struct error *err) {
    struct capture *capture = arg;
    capture->with_worker = false;
    if (!capture->handle) {
        abandon(capture);
        return;
    }
    if (err && capture->failure.code == 0)
        capture->failure = *err;
    while (capture->failure.code < 0 && *capture->stage != thaw && *capture->stage != undo &&
           *capture->stage != conclude)
        capture->stage++;
    (*capture->stage++)(capture);
}

static void on_worker(struct capture *capture, work_fn *work) {
    capture->with_worker = true;
    workers_run(node.captures, work, advance, capture);
}

static void on_inspected(void *arg, const void *response, struct sock_fds *fds, const struct error *err) {
    struct capture *capture = arg;
    if (fds)
        capture->harvest.dirty.files = TAKE_AS(*fds, (struct sock_fds){0});
    advance(capture, err);
}

static void inspect(struct capture *capture) {
    priv_call_jail(PRIV_KIND(INSPECT), capture->vm_id.text, on_inspected, capture);
}

static void prepare(struct capture *capture) {
    on_worker(capture, prepare_files);
}

static void freeze(struct capture *capture) {
    capture->about->created_at = clock_now();
    capture->froze = capture->vm->state == VM_RUNNING && !capture->vm->frozen_at &&
                     (is_full(capture) || !node.has_reflinks);
    if (capture->froze)
        vm_freeze(capture->vm, advance, capture);
    else
        advance(capture, NULL);
}

static void save_state(struct capture *capture) {
    vm_save(capture->vm, capture->harvest.whole, advance, capture);
}

static void copy(struct capture *capture) {
    on_worker(capture, copy_instant);
}

static void thaw(struct capture *capture) {
    if (capture->froze)
        vm_thaw(capture->vm, advance, capture);
    else
        advance(capture, NULL);
}

static void finish(struct capture *capture) {
    on_worker(capture, finish_files);
}

static void undo(struct capture *capture) {
    if (capture->failure.code < 0 && capture->harvest.harvester->undo)
        on_worker(capture, undo_files);
    else
        advance(capture, NULL);
}

void capture_start(struct capture **handle, struct vm *vm, const Berth__Image *about, Berth__Tenure tenure,
                   image_fn *done, void *ctx) {
    static stage_fn *const FULL[] = {inspect, prepare, freeze, save_state, copy,
                                     thaw,    finish,  undo,   conclude};
    static stage_fn *const DISK[] = {prepare, freeze, copy, thaw, finish, conclude};
    Berth__Image whole = *about;
    whole.base_id = about->kind == KIND(FULL) ? (char *)vm_base_id(vm) : "";
    whole.platform = vm->platform;
    struct capture *capture = *handle = NEW(struct capture);
    *capture = (struct capture){.handle = handle,
                                .vm = vm,
                                .done = done,
                                .ctx = ctx,
                                .stage = about->kind == KIND(FULL) ? FULL : DISK,
                                .about = pb_copy(&whole.base),
                                .tenure = tenure,
                                .name = image_draft_name(about),
                                .vm_id = vm->id,
                                .disk = -1};
    capture->harvest = (struct harvest){vm->driver->harvester, vm->id,       vm->image_name,
                                        capture->name,         .mapped = -1, .memory = -1};
    advance(capture, NULL);
}

void capture_cancel(struct capture **handle) {
    struct capture *capture = TAKE(*handle);
    if (capture && capture->with_worker)
        capture->handle = NULL;
    else if (capture)
        abandon(capture);
}
