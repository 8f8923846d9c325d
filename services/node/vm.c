#include "vm.h"

#include "base/clock.h"
#include "base/log.h"
#include "model/spec.h"
#include "model/wire_error.h"
#include "node.h"
#include "pool/pool.h"
#include "priv_client.h"
#include "startup.h"
#include "trust.h"

enum {
    END_RETRY_MS = 1000,
    /* A Configure that took longer than this has set the clock too far behind. */
    STALE_US = 250000,
    CONFIGURES_MAX = 3,
    DRAIN_MS = 2000,
    SETTLE_MS = 200
};

static const struct error UNANSWERED = {-ETIMEDOUT, "the guest did not answer in time"};

static void advance_ending(void *arg);

static void cancel_call(struct vm *vm) {
    stream_close(TAKE(vm->call));
    if (TAKE(vm->call_done))
        watch_stop(&vm->deadline);
}

static void disconnect(struct vm *vm, const struct error *why) {
    vm->state = VM_HALTED;
    cancel_call(vm);
    startup_free(TAKE(vm->startup));
    watch_stop(&vm->deadline);
    relay_close(&vm->relay, why);
    turn_end(&vm->turn);
    link_free(TAKE(vm->link));
    egress_free(TAKE(vm->egress));
    /* A worker may be using it; on_job_done() then comes back here. */
    if (vm->machine && !vm->preparing)
        vm->driver->destroy(TAKE(vm->machine));
}

const char *vm_end_verb(const struct error *cause) {
    return cause->code == ERR_REBOOTED ? "restarted" : "crashed";
}

static void lose(void *arg, const struct error *err) {
    struct vm *vm = arg;
    struct error why;
    error_set(&why, ERR_FAILED_PRECONDITION, "the sandbox %s: %s", vm_end_verb(err), err->message);
    disconnect(vm, &why);
    vm->owner->lost(vm->ctx, err);
}

static void on_deadline(void *vm) {
    lose(vm, &UNANSWERED);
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
    vm->driver->connect_guest(vm->machine, link_connected, vm->link);
}

static void on_link_up(void *arg) {
    struct vm *vm = arg;
    relay_resync(&vm->relay);
    stream_table_resync(&vm->calls);
    if (vm->state != VM_STARTING)
        return;
    turn_end(&vm->turn);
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
    egress_start(vm->egress, vm->state == VM_RUNNING);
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

/* ---- The node's own calls ---- */

static void finish_call(struct vm *vm, const struct error *err) {
    done_fn *done = vm->call_done;
    cancel_call(vm);
    done(vm->configured || vm->startup ? vm : vm->ctx, err);
}

static void on_call_message(void *arg, const void *data, size_t size) {
    struct vm *vm = arg;
    AUTO_PB Berth__Guest__Response *response = pb_unpack(&berth__guest__response__descriptor, data, size);
    struct error err;
    if (!response || response->kind_case == BERTH__GUEST__RESPONSE__KIND_ERROR) {
        error_from_wire(&err, response ? response->error : NULL);
        error_set(&err, ERR_OPERATION_FAILED, "in the guest: %s", PATH("%s", err.message));
        finish_call(vm, &err);
    } else if (vm->call_attaches && response->kind_case != BERTH__GUEST__RESPONSE__KIND_EXITED) {
        if (vm->startup && response->kind_case == BERTH__GUEST__RESPONSE__KIND_OUTPUT)
            startup_note_output(vm->startup, response->output->data);
    } else {
        pb_free(TAKE_AS(vm->response, TAKE(response)));
        finish_call(vm, NULL);
    }
}

static void on_call_closed(void *arg, const struct error *err) {
    struct vm *vm = arg;
    vm->call = NULL;
    finish_call(vm, err);
}

static void on_call_overdue(void *vm) {
    finish_call(vm, &UNANSWERED);
}

void vm_call(struct vm *vm, const Berth__Guest__Request *request, int64_t timeout_ms, done_fn *done) {
    static const struct stream_handler HANDLER = {.message = on_call_message, .closed = on_call_closed};
    assert(vm->state == VM_RUNNING && !vm->call);
    vm->call_done = done;
    vm->call_attaches = request->kind_case == BERTH__GUEST__REQUEST__KIND_ATTACH ||
                        (request->kind_case == BERTH__GUEST__REQUEST__KIND_START && request->start->attach);
    vm->call = stream_open(&vm->calls, vm, &HANDLER, vm);
    watch_after(&vm->deadline, timeout_ms, on_call_overdue, vm);
    stream_send(vm->call, &request->base);
}

void vm_prepare(struct vm *vm, bool keep_size, done_fn *done) {
    Berth__Guest__Prepare prepare = BERTH__GUEST__PREPARE__INIT;
    prepare.file_system_bytes = vm->resources.disk_mib * MIB;
    prepare.keep_size = keep_size;
    vm_call(vm, GUEST_REQUEST(PREPARE, prepare, &prepare), GUEST_TIMEOUT_MS, done);
}

static void send_identity(struct vm *vm);

static void on_identity_taken(void *arg, const struct error *err) {
    struct vm *vm = arg;
    if (!err && vm->configures_left > 0 && clock_now() - vm->identity->time > STALE_US) {
        send_identity(vm);
        return;
    }
    pb_free(TAKE(vm->identity));
    TAKE(vm->configured)(vm->ctx, err);
}

static void send_identity(struct vm *vm) {
    uint8_t entropy[64];
    random_fill(entropy, sizeof entropy);
    vm->identity->time = clock_now();
    vm->configures_left--;
    Berth__Guest__Configure configure = *vm->identity;
    configure.root_pem = (char *)trust_root();
    configure.entropy = pb_bytes(entropy, sizeof entropy);
    vm_call(vm, GUEST_REQUEST(CONFIGURE, configure, &configure), vm->configure_timeout_ms, on_identity_taken);
}

void vm_configure(struct vm *vm, const Berth__Guest__Configure *identity, int64_t timeout_ms, done_fn *done) {
    pb_free(TAKE_AS(vm->identity, pb_copy(&identity->base)));
    vm->configured = done;
    vm->configure_timeout_ms = timeout_ms;
    vm->configures_left = CONFIGURES_MAX;
    send_identity(vm);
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
    vm_call(vm, GUEST_REQUEST(START, start, &start), GUEST_TIMEOUT_MS, done);
}

/* ---- Starting ---- */

static struct vm *vm_new(const char *id, const char *platform, const char *image_name,
                         const struct vm_owner *owner, void *ctx) {
    struct vm *vm = NEW(struct vm);
    *vm = (struct vm){.id = id_from(id),
                      .image_name = id_from(image_name),
                      .image = image_hold_name(image_name),
                      .driver = node_driver_for(platform),
                      .platform = xstrdup(platform),
                      .egress = egress_new(id),
                      .owner = owner,
                      .ctx = ctx,
                      .relay.shut = true,
                      .calls.transmit = transmit};
    vm->spec = (struct machine_spec){.vm_id = vm->id.text,
                                     .image = vm->image_name.text,
                                     .resources = &vm->resources,
                                     .limits = node.limits};
    vm->active_at = clock_now();
    vm->machine = vm->driver->create(&vm->spec, lose, vm);
    return vm;
}

/* The VMM writes as the group, and reads a file that is not its to write as any other user. */
static int size_file(const char *path, uint64_t mib, struct error *err) {
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0664);
    if (fd < 0 || fchmod(fd, 0664) < 0 || ftruncate(fd, (off_t)(mib * MIB)) < 0)
        return error_errno(err, "cannot size %s", path);
    return 0;
}

static int prepare_files(const struct vm *vm, const void *unused, struct error *err) {
    struct path disk = pool_path(POOL_VMS, vm->id.text, POOL_DISK);
    if (pool_make_directory(POOL_PATH(POOL_VMS, vm->id.text, ""), 0700, err) < 0 ||
        file_clone(vm->source_disk, disk.text, 0660, err) < 0)
        return err->code;
    if (jail_file_make(vm->id.text, POOL_PLATFORM,
                       (struct bytes){(uint8_t *)vm->platform, strlen(vm->platform)}, err) < 0)
        return err->code;
    /* Cut first, since the end of the disk may hold the output of an earlier guest's commands. */
    if (!*vm->image_name.text &&
        (size_file(disk.text, vm->resources.disk_mib, err) < 0 ||
         size_file(disk.text, vm->resources.disk_mib + GUEST_JOURNAL_MIB, err) < 0 ||
         size_file(POOL_PATH(POOL_VMS, vm->id.text, POOL_MEMORY), vm->resources.memory_mib, err) < 0))
        return err->code;
    return vm->driver->prepare(vm->machine, err);
}

static void on_files_prepared(void *arg, const struct error *err) {
    struct vm *vm = arg;
    if (err) {
        lose(vm, err);
        return;
    }
    watch_after(&vm->deadline, GUEST_TIMEOUT_MS, on_deadline, vm);
    vm->driver->launch(vm->machine, open_link);
}

static void start(void *arg) {
    struct vm *vm = arg;
    vm->preparing = true;
    run_job((struct job){vm, prepare_files, NULL, on_files_prepared, true});
}

struct vm *vm_boot(const char *disk, const Berth__Resources *resources, const struct vm_owner *owner,
                   void *ctx) {
    struct vm *vm = vm_new(id_new(VM_ID_PREFIX).text, node.platform, "", owner, ctx);
    vm->source_disk = xstrdup(disk);
    vm->resources = resources_with_defaults(resources);
    turn_take(&vm->turn, TURN_BOOT, start, vm);
    return vm;
}

struct vm *vm_load(struct image *image, bool background, const struct vm_owner *owner, void *ctx) {
    struct vm *vm = vm_new(id_new(VM_ID_PREFIX).text, node.platform, image->name.text, owner, ctx);
    vm->source_disk = xstrdup(POOL_PATH(POOL_IMAGES, image->name.text, POOL_DISK));
    vm->resources = resources_with_defaults(image->about->resources);
    vm->spec.background = background;
    /* At its weight it would keep a turn for long, and there is only one. */
    if (background)
        start(vm);
    else
        turn_take(&vm->turn, TURN_LOAD, start, vm);
    return vm;
}

const char *vm_base_id(const struct vm *vm) {
    return !vm->image                                 ? ""
           : vm->image->about->origin == ORIGIN(BASE) ? vm->image->name.text
                                                      : vm->image->about->base_id;
}

static void promote(struct vm *vm) {
    priv_call_jail(PRIV_KIND(PROMOTE), vm->id.text, NULL, NULL);
}

struct vm *vm_adopt(const char *vm_id, const char *image_name, bool alive, const struct vm_owner *owner,
                    void *ctx) {
    AUTO_FREE char *platform = file_read_line(POOL_PATH(POOL_VMS, vm_id, POOL_PLATFORM));
    struct vm *vm = vm_new(vm_id, platform ?: node.platform, image_name, owner, ctx);
    if (!alive) {
        disconnect(vm, NULL);
        return vm;
    }
    /* No deadline: a guest that is slow to answer has not failed. */
    vm->state = VM_RUNNING;
    vm->driver->adopt(vm->machine);
    open_link(vm);
    promote(vm);
    return vm;
}

void vm_hand_over(struct vm *vm, const struct vm_owner *owner, void *ctx) {
    cancel_call(vm);
    vm->configured = NULL;
    vm->active_at = clock_now();
    vm->owner = owner;
    vm->ctx = ctx;
    if (TAKE_AS(vm->spec.background, false) && !vm->preparing)
        promote(vm);
}

/* ---- Freezing ---- */

bool vm_runs(const struct vm *vm) {
    return vm && vm->state == VM_RUNNING && !vm->frozen_at;
}

static void on_machine_done(void *arg, const struct error *err) {
    struct vm *vm = arg;
    TAKE(vm->machine_done)(vm->machine_ctx, err);
}

static void on_thawed(void *arg, const struct error *err) {
    struct vm *vm = arg;
    vm->was_frozen_us = clock_now() - TAKE_AS(vm->frozen_at, 0);
    vm->clock_behind = true;
    vm->stored_as = id_from("");
    link_hold(vm->link, false);
    if (err)
        lose(vm, err);
    else
        on_machine_done(vm, NULL);
}

static struct machine *await_machine(struct vm *vm, done_fn *done, void *ctx) {
    assert(vm->state == VM_RUNNING && !vm->machine_done);
    vm->machine_done = done;
    vm->machine_ctx = ctx;
    return vm->machine;
}

static void on_settled(void *vm) {
    on_machine_done(vm, NULL);
}

static void on_stopped(void *arg, const struct error *err) {
    struct vm *vm = arg;
    /* A guest that was not reading may have made room at the last moment, which the VMM now fills. */
    if (!err && !link_drained(vm->link))
        watch_after(&vm->deadline, SETTLE_MS, on_settled, vm);
    else
        on_machine_done(vm, err);
}

static void stop_once_drained(void *arg) {
    struct vm *vm = arg;
    if (!link_drained(vm->link) && clock_monotonic_ms() < vm->drain_until) {
        watch_after(&vm->deadline, 1, stop_once_drained, vm);
        return;
    }
    vm->frozen_at = clock_now();
    vm->driver->pause(vm->machine, on_stopped);
}

/*
 * A VMM goes on moving the channel's bytes in and out of a stopped guest's memory. If it did so between
 * the saving of its state and the reading of that memory, the two would not agree and never load.
 */
void vm_freeze(struct vm *vm, done_fn *done, void *ctx) {
    (void)await_machine(vm, done, ctx);
    link_hold(vm->link, true);
    vm->drain_until = clock_monotonic_ms() + DRAIN_MS;
    stop_once_drained(vm);
}

void vm_thaw(struct vm *vm, done_fn *done, void *ctx) {
    vm->driver->resume(await_machine(vm, done, ctx), on_thawed);
}

void vm_save(struct vm *vm, bool whole, done_fn *done, void *ctx) {
    if (vm->driver->saving_breaks_channel) {
        link_hold(vm->link, true);
        link_break(vm->link);
    }
    vm->driver->save(await_machine(vm, done, ctx), whole, on_machine_done);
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
    image_release(&vm->image);
    pb_free(vm->response);
    pb_free(vm->identity);
    free(vm->source_disk);
    free(vm->platform);
    free(vm);
}

static void on_jail_destroyed(void *arg, const void *response, struct sock_fds *fds,
                              const struct error *err) {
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
    priv_call_jail(PRIV_KIND(DESTROY), vm->id.text, on_jail_destroyed, vm);
}

static void end(struct vm *vm, const struct error *why, task_fn *then, void *ctx) {
    disconnect(vm, why);
    vm->must_end = true;
    vm->ended = then;
    vm->ended_ctx = ctx;
    advance_ending(vm);
}

void vm_halt(struct vm *vm, task_fn *then) {
    end(vm, NULL, then, vm->ctx);
}

void vm_destroy(struct vm *vm, const struct error *why, task_fn *then, void *ctx) {
    vm->remove_files = true;
    end(vm, why, then, ctx);
}
