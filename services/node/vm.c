#include "vm.h"

#include "base/clock.h"
#include "base/log.h"
#include "model/spec.h"
#include "model/wire_error.h"
#include "node.h"
#include "pool/pool.h"
#include "priv_client.h"

/* Generous, since a hundred emulated VMs may be starting on two cores. */
enum {
    GUEST_TIMEOUT_MS = 120000,
    END_RETRY_MS = 1000
};

static const struct error ENDED = {ERR_FAILED_PRECONDITION, "the sandbox's VM has ended"};

static void advance_ending(void *arg);

static void cancel_call(struct vm *vm) {
    stream_close(TAKE(vm->call));
    if (TAKE(vm->call_done))
        watch_stop(&vm->deadline);
}

static void disconnect(struct vm *vm, const struct error *why) {
    vm->state = VM_HALTED;
    cancel_call(vm);
    watch_stop(&vm->deadline);
    relay_close(&vm->relay, why ?: &ENDED);
    link_free(TAKE(vm->link));
    /* A worker may be using it; on_job_done() then comes back here. */
    if (vm->machine && !vm->preparing)
        node.driver->destroy(TAKE(vm->machine));
}

static void lose(void *arg, const struct error *err) {
    struct vm *vm = arg;
    struct error why;
    error_set(&why, ERR_FAILED_PRECONDITION, "the sandbox has failed: %s", err->message);
    disconnect(vm, &why);
    vm->owner->lost(vm->ctx, err);
}

static void on_deadline(void *vm) {
    lose(vm, &(struct error){-ETIMEDOUT, "the guest did not answer in time"});
}

/* ---- Work on files ---- */

struct job {
    struct vm *vm;
    vm_work_fn *work;
    void *data;
    /* With the VM as its context if the job is this module's own. */
    done_fn *done;
    bool own;
};

static int job_work(void *arg, struct error *err) {
    struct job *job = arg;
    return job->work(job->vm, job->data, err);
}

static void on_job_done(void *arg, const struct error *err) {
    AUTO_FREE struct job *job = arg;
    struct vm *vm = job->vm;
    free(job->data);
    vm->jobs--;
    vm->preparing = false;
    if (err && !job->done)
        log_warning("%s: %s", vm->id.text, err->message);
    if (vm->must_end) {
        disconnect(vm, NULL);
        advance_ending(vm);
    } else if (job->done) {
        job->done(job->own ? vm : vm->ctx, err);
    }
}

static void run_job(struct job job) {
    job.vm->jobs++;
    workers_run(node.files, job_work, on_job_done, xmemdup(&job, sizeof job));
}

void vm_work(struct vm *vm, vm_work_fn *work, void *data, done_fn *done) {
    run_job((struct job){vm, work, data, done, false});
}

/* ---- The channel ---- */

static void on_link_connect(void *arg) {
    struct vm *vm = arg;
    node.driver->connect_guest(vm->machine, link_connected, vm->link);
}

static void on_link_up(void *arg) {
    struct vm *vm = arg;
    relay_resync(&vm->relay);
    stream_table_resync(&vm->calls);
    if (vm->state != VM_STARTING)
        return;
    vm->state = VM_RUNNING;
    watch_stop(&vm->deadline);
    if (vm->owner->ready)
        vm->owner->ready(vm->ctx);
}

static bool on_link_packet(void *arg, const Berth__Packet *packet) {
    struct vm *vm = arg;
    if (relay_from_guest(&vm->relay, packet))
        return true;
    /* Counted as unasked for even if it is the node's own, of which there are only a few. */
    stream_table_receive(&vm->calls, packet);
    return false;
}

static void on_link_activity(void *vm) {
    ((struct vm *)vm)->active_at = clock_now();
}

static void open_link(void *arg) {
    static const struct link_handler HANDLER = {on_link_connect, on_link_up, on_link_packet,
                                                on_link_activity};
    struct vm *vm = arg;
    vm->link = link_new(&HANDLER, vm);
}

static bool transmit(void *vm, const Berth__Packet *packet) {
    return link_send(((struct vm *)vm)->link, packet);
}

void vm_forward(struct vm *vm, const char *reply, const Berth__Packet *packet, bool passive) {
    /* Probes count, so a stream that is attached and silent keeps the sandbox active. */
    if (!passive)
        on_link_activity(vm);
    if (relay_from_caller(&vm->relay, reply, packet))
        (void)link_send(vm->link, packet);
}

static void finish_call(struct vm *vm, const struct error *err) {
    done_fn *done = vm->call_done;
    cancel_call(vm);
    done(vm->ctx, err);
}

static void on_call_message(void *vm, const void *data, size_t size) {
    AUTO_PB Berth__Guest__Response *response = pb_unpack(&berth__guest__response__descriptor, data, size);
    struct error err;
    if (!response || response->kind_case == BERTH__GUEST__RESPONSE__KIND_ERROR) {
        error_from_wire(&err, response ? response->error : NULL);
        error_wrap(&err, "in the guest");
        finish_call(vm, &err);
    } else if (response->kind_case == BERTH__GUEST__RESPONSE__KIND_DONE ||
               response->kind_case == BERTH__GUEST__RESPONSE__KIND_EXITED) {
        finish_call(vm, NULL);
    }
}

static void on_call_closed(void *arg, const struct error *err) {
    struct vm *vm = arg;
    vm->call = NULL;
    finish_call(vm, err);
}

void vm_call(struct vm *vm, const Berth__Guest__Request *request, done_fn *done) {
    static const struct stream_handler HANDLER = {.message = on_call_message, .closed = on_call_closed};
    assert(vm->state == VM_RUNNING && !vm->call);
    vm->call_done = done;
    vm->call = stream_open(&vm->calls, vm, &HANDLER, vm);
    watch_after(&vm->deadline, GUEST_TIMEOUT_MS, on_deadline, vm);
    stream_send(vm->call, &request->base);
}

void vm_configure(struct vm *vm, const char *sandbox_id, const char *hostname, Berth__Environment *env,
                  done_fn *done) {
    uint8_t entropy[64];
    random_fill(entropy, sizeof entropy);
    Berth__Guest__Configure configure = BERTH__GUEST__CONFIGURE__INIT;
    configure.time = clock_now();
    configure.entropy = pb_bytes(entropy, sizeof entropy);
    configure.sandbox_id = (char *)sandbox_id;
    configure.hostname = (char *)hostname;
    configure.env = env;
    vm_call(vm, GUEST_REQUEST(CONFIGURE, configure, &configure), done);
}

void vm_exercise(struct vm *vm, const char *script, done_fn *done) {
    struct id id = id_new("");
    ProtobufCBinaryData argv[] = {pb_bytes("sh", 2), pb_bytes("-c", 2), pb_bytes(script, strlen(script))};
    Berth__Guest__Start start = BERTH__GUEST__START__INIT;
    start.id = id.text;
    start.argv = argv;
    start.n_argv = COUNT(argv);
    start.timeout_ms = GUEST_TIMEOUT_MS / 2;
    start.attach = true;
    vm_call(vm, GUEST_REQUEST(START, start, &start), done);
}

/* ---- Starting ---- */

static struct vm *vm_new(const char *id, const char *base_id, const struct vm_owner *owner, void *ctx) {
    struct vm *vm = NEW(struct vm);
    *vm = (struct vm){.id = id_from(id),
                      .base_id = id_from(base_id),
                      .owner = owner,
                      .ctx = ctx,
                      .calls.transmit = transmit};
    vm->spec =
        (struct machine_spec){.vm_id = vm->id.text, .base_id = vm->base_id.text, .resources = &vm->resources};
    vm->active_at = clock_now();
    vm->machine = node.driver->create(&vm->spec, lose, vm);
    return vm;
}

static int size_file(const char *path, uint64_t mib, struct error *err) {
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0660);
    if (fd < 0 || fchmod(fd, 0660) < 0 || ftruncate(fd, (off_t)(mib * MIB)) < 0)
        return error_errno(err, "cannot size %s", path);
    return 0;
}

static int prepare_files(const struct vm *vm, const void *unused, struct error *err) {
    struct path disk = pool_path(POOL_VMS, vm->id.text, POOL_DISK);
    if (pool_make_directory(POOL_PATH(POOL_VMS, vm->id.text, ""), 0700, err) < 0 ||
        file_clone(vm->source_disk, disk.text, 0660, err) < 0)
        return err->code;
    if (!*vm->base_id.text &&
        (size_file(disk.text, vm->resources.disk_mib + GUEST_JOURNAL_MIB, err) < 0 ||
         size_file(POOL_PATH(POOL_VMS, vm->id.text, POOL_MEMORY), vm->resources.memory_mib, err) < 0))
        return err->code;
    return node.driver->prepare(vm->machine, err);
}

static void on_files_prepared(void *arg, const struct error *err) {
    struct vm *vm = arg;
    if (err) {
        lose(vm, err);
        return;
    }
    watch_after(&vm->deadline, GUEST_TIMEOUT_MS, on_deadline, vm);
    node.driver->launch(vm->machine, open_link);
}

static struct vm *start(struct vm *vm, const char *source_disk, const Berth__Resources *resources) {
    vm->source_disk = xstrdup(source_disk);
    vm->resources = resources_with_defaults(resources);
    vm->preparing = true;
    run_job((struct job){vm, prepare_files, NULL, on_files_prepared, true});
    return vm;
}

struct vm *vm_boot(const char *template_digest, const Berth__Resources *resources,
                   const struct vm_owner *owner, void *ctx) {
    return start(vm_new(id_new(VM_ID_PREFIX).text, "", owner, ctx),
                 POOL_PATH(POOL_TEMPLATES, skip_prefix(template_digest, DIGEST_PREFIX), POOL_DISK),
                 resources);
}

struct vm *vm_load(const char *base_id, const Berth__Resources *resources, bool background,
                   const struct vm_owner *owner, void *ctx) {
    struct vm *vm = vm_new(id_new(VM_ID_PREFIX).text, base_id, owner, ctx);
    vm->spec.background = background;
    return start(vm, POOL_PATH(POOL_BASES, base_id, POOL_DISK), resources);
}

static void promote(struct vm *vm) {
    Berth__Priv__JailRef jail = BERTH__PRIV__JAIL_REF__INIT;
    jail.vm_id = vm->id.text;
    priv_call(PRIV_REQUEST(PROMOTE, promote, &jail), NULL, NULL, NULL);
}

struct vm *vm_adopt(const char *vm_id, const struct vm_owner *owner, void *ctx) {
    struct vm *vm = vm_new(vm_id, "", owner, ctx);
    if (!owner) {
        disconnect(vm, NULL);
        return vm;
    }
    /* No deadline: a guest that is slow to answer has not failed. */
    vm->state = VM_RUNNING;
    node.driver->adopt(vm->machine);
    open_link(vm);
    promote(vm);
    return vm;
}

void vm_hand_over(struct vm *vm, const struct vm_owner *owner, void *ctx) {
    cancel_call(vm);
    vm->active_at = clock_now();
    vm->owner = owner;
    vm->ctx = ctx;
    if (TAKE_AS(vm->spec.background, false) && !vm->preparing)
        promote(vm);
}

static void on_machine_done(void *arg, const struct error *err) {
    struct vm *vm = arg;
    TAKE(vm->machine_done)(vm->ctx, err);
}

void vm_pause(struct vm *vm, done_fn *done) {
    vm->machine_done = done;
    node.driver->pause(vm->machine, on_machine_done);
}

void vm_save(struct vm *vm, int fd, done_fn *done) {
    vm->machine_done = done;
    node.driver->save(vm->machine, fd, on_machine_done);
}

/* ---- Ending ---- */

static void retry_ending(struct vm *vm, const struct error *err) {
    log_warning("cannot end %s yet: %s", vm->id.text, err->message);
    vm->ending = false;
    watch_after(&vm->retry, END_RETRY_MS, advance_ending, vm);
}

static int remove_files(void *arg, struct error *err) {
    return tree_remove(POOL_PATH(POOL_VMS, ((struct vm *)arg)->id.text, ""), err);
}

static void on_files_removed(void *arg, const struct error *err) {
    struct vm *vm = arg;
    if (err) {
        retry_ending(vm, err);
        return;
    }
    if (vm->ended)
        vm->ended(vm->ended_ctx);
    free(vm->source_disk);
    free(vm);
}

static void on_jail_destroyed(void *arg, const Berth__Priv__Response *response, const struct error *err) {
    struct vm *vm = arg;
    if (err) {
        retry_ending(vm, err);
    } else if (vm->remove_files) {
        workers_run(node.files, remove_files, on_files_removed, vm);
    } else {
        vm->must_end = vm->ending = false;
        if (vm->ended)
            vm->ended(vm->ended_ctx);
    }
}

static void advance_ending(void *arg) {
    struct vm *vm = arg;
    if (vm->jobs > 0 || vm->ending)
        return;
    vm->ending = true;
    watch_stop(&vm->retry);
    Berth__Priv__JailRef jail = BERTH__PRIV__JAIL_REF__INIT;
    jail.vm_id = vm->id.text;
    priv_call(PRIV_REQUEST(DESTROY, destroy, &jail), NULL, on_jail_destroyed, vm);
}

static void end(struct vm *vm, const struct error *why, task_fn *then, void *ctx) {
    disconnect(vm, why);
    vm->must_end = true;
    vm->ended = then;
    vm->ended_ctx = ctx;
    advance_ending(vm);
}

void vm_halt(struct vm *vm, const struct error *why, task_fn *then) {
    end(vm, why, then, vm->ctx);
}

void vm_destroy(struct vm *vm, const struct error *why, task_fn *then, void *ctx) {
    vm->remove_files = true;
    end(vm, why, then, ctx);
}
