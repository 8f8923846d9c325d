#include "capture.h"

#include "base/clock.h"
#include "dirty.h"
#include "host/host.h"
#include "model/spec.h"
#include "model/wire_error.h"
#include "node.h"
#include "priv_client.h"

enum {
    BUFFER_PAGES = 16384,
    STATE_MAX = 16 << 20,
    /* Left free, so that a snapshot does not take the room that running guests write to. */
    MARGIN_MIB = 64
};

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
    /* The image that the VM maps; empty after a boot. */
    struct id parent;
    int disk, memory;
    struct dirty dirty;
    /* `changed` starts out as the parent's. */
    struct pages written, changed, freed;
    /* The last of the written pages, from `buffered_from` on, end to end. */
    uint8_t *buffer;
    size_t buffered_from;
};

static bool is_full(const struct capture *capture) {
    return capture->about->kind == KIND(FULL);
}

/* ---- On a worker ---- */

static int open_own(const struct capture *capture, const char *file) {
    return open(POOL_PATH(POOL_IMAGES, capture->name.text, file), O_WRONLY | O_CLOEXEC);
}

static int prepare_memory(struct capture *capture, struct error *err) {
    uint64_t size = capture->about->resources->memory_mib * MIB;
    capture->written = pages_new(size);
    capture->changed = pages_new(size);
    capture->freed = pages_new(size);
    if (dirty_locate(&capture->dirty, err) < 0 || dirty_find(&capture->dirty, &capture->written, err) < 0)
        return err->code;
    size_t expected = pages_total(&capture->written);
    int64_t wanted_mib = (int64_t)(expected * PAGE_BYTES / MIB) + MARGIN_MIB, free_mib = node_free_disk_mib();
    if (free_mib < wanted_mib)
        return error_set(err, -ENOSPC, "it needs %jd MiB, and has %jd", (intmax_t)wanted_mib,
                         (intmax_t)free_mib);
    pages_subtract(&capture->written, &capture->written);
    /* Touched now, so that the frozen guest does not wait for its page faults. */
    capture->buffer = checked(malloc(BUFFER_PAGES * PAGE_BYTES));
    explicit_bzero(capture->buffer, MIN(expected, BUFFER_PAGES) * PAGE_BYTES);

    const char *parent = capture->parent.text;
    AUTO_CLOSE int mapped =
        *parent ? open(POOL_PATH(POOL_IMAGES, parent, POOL_MEMORY), O_RDONLY | O_CLOEXEC) : -1;
    if ((capture->memory = open_own(capture, POOL_MEMORY)) < 0 ||
        (mapped >= 0 ? file_clone_into(mapped, capture->memory) : ftruncate(capture->memory, (off_t)size)) <
            0)
        return error_errno(err, "cannot clone the memory file");
    if (mapped >= 0)
        return streq(parent, capture->about->base_id)
                   ? 0
                   : pages_read(&capture->changed, POOL_PATH(POOL_IMAGES, parent, POOL_CHANGED), err);
    /* The file has been removed from under the VM, which still has all of it mapped. */
    if (*parent)
        pages_add(&capture->written, 0, capture->written.count);
    if (*capture->about->base_id)
        capture->about->base_id[0] = '\0';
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

static int write_run(const struct capture *capture, struct run run, const uint8_t *data, struct error *err) {
    /* Without a parent the file is one hole, which zeros need not fill. */
    if (run.count == 1 && !*capture->parent.text && page_is_zero(data))
        return 0;
    return write_at(capture->memory, data, run.count * PAGE_BYTES, run.first * PAGE_BYTES) < 0
               ? error_errno(err, "cannot write the snapshot's memory")
               : 0;
}

static int read_memory(struct capture *capture, struct error *err) {
    if (dirty_find(&capture->dirty, &capture->written, err) < 0 ||
        pages_read(&capture->freed, POOL_PATH(POOL_VMS, capture->vm_id.text, POOL_FREED), err) < 0)
        return err->code;
    size_t left = pages_total(&capture->written);
    uint8_t *end = capture->buffer;
    RUN_FOREACH (run, &capture->written, MIB / PAGE_BYTES) {
        if (dirty_read(&capture->dirty, run, end, err) < 0 ||
            (left > BUFFER_PAGES && write_run(capture, run, end, err) < 0))
            return err->code;
        if (left > BUFFER_PAGES)
            capture->buffered_from = run.first + run.count;
        else
            end += run.count * PAGE_BYTES;
        left -= run.count;
    }
    return 0;
}

static int copy_instant(void *arg, struct error *err) {
    struct capture *capture = arg;
    AUTO_CLOSE int disk = open_own(capture, POOL_DISK);
    if (disk < 0 || file_clone_into(capture->disk, disk) < 0)
        return error_errno(err, "cannot clone the VM's disk");
    /* The rest is the output of commands that a boot would not know. */
    if (!is_full(capture) && ftruncate(disk, (off_t)(capture->about->resources->disk_mib * MIB)) < 0)
        return error_errno(err, "cannot size the snapshot's disk");
    return is_full(capture) ? read_memory(capture, err) : 0;
}

static int finish_memory(struct capture *capture, struct error *err) {
    const uint8_t *data = capture->buffer;
    for (struct run run = {capture->buffered_from};
         (run = pages_next(&capture->written, run, MIB / PAGE_BYTES)).count; data += run.count * PAGE_BYTES)
        if (write_run(capture, run, data, err) < 0)
            return err->code;
    /* What the guest has freed and not written since may hold anything, so it counts as unchanged. */
    pages_subtract(&capture->freed, &capture->written);
    pages_intersect(&capture->freed, &capture->changed);
    RUN_FOREACH (run, &capture->freed, SIZE_MAX)
        (void)punch_hole(capture->memory, run.first * PAGE_BYTES, run.count * PAGE_BYTES);
    pages_subtract(&capture->changed, &capture->freed);
    pages_unite(&capture->changed, &capture->written);
    return pages_write(&capture->changed, POOL_PATH(POOL_IMAGES, capture->name.text, POOL_CHANGED), err);
}

/* A copy, since the VMM can write its own file at any time. */
static int copy_state(const struct capture *capture, struct error *err) {
    AUTO_BYTES struct bytes state = {0};
    AUTO_CLOSE int fd = open_own(capture, POOL_STATE);
    if (file_read(POOL_PATH(POOL_VMS, capture->vm_id.text, POOL_STATE), STATE_MAX, &state, err) < 0)
        return err->code;
    return write_all(fd, state.data, state.size) < 0 ? error_errno(err, "cannot write the VM's state") : 0;
}

static int finish_files(void *arg, struct error *err) {
    struct capture *capture = arg;
    if (is_full(capture) && (copy_state(capture, err) < 0 || finish_memory(capture, err) < 0))
        return err->code;
    free(TAKE(capture->buffer));
    return image_draft_seal(capture->name.text, capture->about, capture->tenure, err);
}

/* ---- On the loop ---- */

static void capture_free(struct capture *capture) {
    close_at(&capture->disk);
    close_at(&capture->memory);

    sock_fds_done(&capture->dirty.files);
    pages_done(&capture->written);
    pages_done(&capture->changed);
    pages_done(&capture->freed);
    free(capture->buffer);
    pb_free(capture->about);
    free(capture);
}

static void abandon(struct capture *capture) {
    priv_forget(capture);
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

static void thaw(struct capture *capture);

/* After a failure only the thaw and the conclusion remain. */
static void advance(void *arg, const struct error *err) {
    struct capture *capture = arg;
    capture->with_worker = false;
    if (!capture->handle) {
        abandon(capture);
        return;
    }
    if (err && capture->failure.code == 0)
        capture->failure = *err;
    while (capture->failure.code < 0 && *capture->stage != thaw && *capture->stage != conclude)
        capture->stage++;
    (*capture->stage++)(capture);
}

static void on_worker(struct capture *capture, work_fn *work) {
    capture->with_worker = true;
    workers_run(node.captures, work, advance, capture);
}

static void on_inspected(void *arg, const Berth__Priv__Response *response, struct sock_fds *fds,
                         const struct error *err) {
    struct capture *capture = arg;
    if (fds)
        capture->dirty.files = TAKE_AS(*fds, (struct sock_fds){0});
    advance(capture, err);
}

static void inspect(struct capture *capture) {
    Berth__Priv__JailRef jail = BERTH__PRIV__JAIL_REF__INIT;
    jail.vm_id = capture->vm_id.text;
    priv_call(PRIV_REQUEST(INSPECT, inspect, &jail), NULL, on_inspected, capture);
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
    vm_save(capture->vm, advance, capture);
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

void capture_start(struct capture **handle, struct vm *vm, const Berth__Image *about, Berth__Tenure tenure,
                   image_fn *done, void *ctx) {
    static stage_fn *const FULL[] = {inspect, prepare, freeze, save_state, copy, thaw, finish, conclude};
    static stage_fn *const DISK[] = {prepare, freeze, copy, thaw, finish, conclude};
    Berth__Image whole = *about;
    whole.base_id = about->kind == KIND(FULL) ? (char *)vm_base_id(vm) : "";
    whole.platform = node.platform;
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
                                .parent = vm->image_name,
                                .disk = -1,
                                .memory = -1};
    advance(capture, NULL);
}

void capture_cancel(struct capture **handle) {
    struct capture *capture = TAKE(*handle);
    if (capture && capture->with_worker)
        capture->handle = NULL;
    else if (capture)
        abandon(capture);
}
