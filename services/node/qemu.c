/* The driver for QEMU's `microvm`. The node makes QEMU's sockets, so it can connect without waiting. */
#include "console.h"
#include "driver.h"
#include "harvest.h"
#include "host/vmm.h"
#include "node.h"
#include "pool/pool.h"
#include "priv_client.h"
#include "qemu_command.h"
#include "qmp.h"

#define MONITOR_SOCKET "monitor.sock"
#define CHANNEL_SOCKET "channel.sock"

enum {
    QUOTED_MAX = 300,
    FULL_RETRY_MS = 1000
};

struct machine {
    const struct machine_spec *spec;
    done_fn *ended;
    void *ctx;
    struct sock_fds to_pass;
    /* QEMU's stderr: a pipe that is read only when QEMU has gone, and drops what does not fit. */
    int log_fd;
    struct qmp *qmp;
    task_fn *started;
    done_fn *done;
    struct watch soon;
    bool guest_stopped, status_pending, paused;
};

static struct machine *create(const struct machine_spec *spec, done_fn *ended, void *ctx) {
    struct machine *machine = NEW(struct machine);
    *machine = (struct machine){.spec = spec, .ended = ended, .ctx = ctx, .log_fd = -1};
    return machine;
}

static void destroy(struct machine *machine) {
    local_forget(&priv, machine);
    watch_stop(&machine->soon);
    qmp_free(machine->qmp);
    sock_fds_done(&machine->to_pass);
    close_at(&machine->log_fd);
    free(machine);
}

static void end(struct machine *machine, const struct error *cause) {
    qmp_free(TAKE(machine->qmp));
    machine->ended(machine->ctx, cause);
}

static void end_with(struct machine *machine, const char *what, const char *quoted) {
    struct error cause;
    error_set(&cause, -EIO, "%s%s%.*s", what, *quoted ? ": " : "", QUOTED_MAX, quoted);
    end(machine, &cause);
}

static void on_monitor_closed(void *arg) {
    struct machine *machine = arg;
    char log[QUOTED_MAX + 1] = "";
    if (machine->log_fd >= 0)
        (void)!read(machine->log_fd, log, QUOTED_MAX);
    end_with(machine, "the VMM ended", text_trim(log));
}

static void on_console(void *machine, const json_t *result, const struct error *err) {
    struct error cause;
    (void)console_explain(json_string_value(result) ?: "", &cause);
    end(machine, &cause);
}

static void on_guest_stopped(struct machine *machine) {
    if (!TAKE_AS(machine->guest_stopped, true))
        qmp_execute(machine->qmp, "ringbuf-read",
                    json_pack("{ss si}", "device", QEMU_CONSOLE, "size", CONSOLE_KEPT), on_console);
}

static void ask_status(struct machine *machine);

static void on_retry_due(void *arg) {
    struct machine *machine = arg;
    if (!machine->qmp || machine->status_pending || machine->paused)
        return;
    qmp_execute(machine->qmp, "cont", NULL, NULL);
    ask_status(machine);
}

static void on_status(void *arg, const json_t *result, const struct error *err) {
    struct machine *machine = arg;
    const char *status = json_member_text(result, "status");
    machine->status_pending = false;
    if (streq(status, "shutdown") || streq(status, "internal-error") || streq(status, "guest-panicked"))
        on_guest_stopped(machine);
    /* The pool is full. The guest waits with its write, which an error would lose. */
    else if (streq(status, "io-error"))
        watch_after(&machine->soon, FULL_RETRY_MS, on_retry_due, machine);
}

/* One at a time, however many events come. */
static void ask_status(struct machine *machine) {
    if (!TAKE_AS(machine->status_pending, true))
        qmp_execute(machine->qmp, "query-status", NULL, on_status);
}

static void on_event(void *machine, const char *name) {
    if (streq(name, "SHUTDOWN"))
        on_guest_stopped(machine);
    else if (streq(name, "STOP"))
        ask_status(machine);
}

static int connect_to(const struct machine *machine, const char *name) {
    return sock_connect(POOL_PATH(POOL_VMS, machine->spec->vm_id, name), SOCK_STREAM, &(struct error){0});
}

static bool connect_monitor(struct machine *machine) {
    static const struct qmp_handler HANDLER = {on_event, on_monitor_closed};
    int fd = connect_to(machine, MONITOR_SOCKET);
    if (fd < 0) {
        watch_after(&machine->soon, 0, on_monitor_closed, machine);
        return false;
    }
    machine->qmp = qmp_new(fd, &HANDLER, machine);
    /* An event from before the connection is not sent again. */
    ask_status(machine);
    return true;
}

static void adopt(struct machine *machine) {
    (void)connect_monitor(machine);
}

static int prepare(struct machine *machine, struct error *err) {
    const struct machine_spec *spec = machine->spec;
    struct sock_fds *fds = &machine->to_pass;
    if (jail_file_make(spec->vm_id, POOL_STATE, (struct bytes){0}, err) < 0 ||
        jail_file_make(spec->vm_id, POOL_FREED, (struct bytes){0}, err) < 0)
        return err->code;
    int log[2];
    if (pipe2(log, O_CLOEXEC | O_NONBLOCK) < 0)
        return error_errno(err, "cannot make a pipe");
    machine->log_fd = log[0];
    fds->items[fds->count++] = log[1];
    if ((fds->items[fds->count++] =
             sock_listen(POOL_PATH(POOL_VMS, spec->vm_id, MONITOR_SOCKET), SOCK_STREAM, err)) < 0 ||
        (fds->items[fds->count++] =
             sock_listen(POOL_PATH(POOL_VMS, spec->vm_id, CHANNEL_SOCKET), SOCK_STREAM, err)) < 0)
        return err->code;
    if (*spec->image && (fds->items[fds->count++] =
                             open(POOL_PATH(POOL_IMAGES, spec->image, POOL_STATE), O_RDONLY | O_CLOEXEC)) < 0)
        return error_errno(err, "cannot open the state of %s", spec->image);
    return 0;
}

static void on_launched(void *arg, const void *response, struct sock_fds *fds, const struct error *err) {
    struct machine *machine = arg;
    if (err)
        end_with(machine, "cannot launch the VMM", err->message);
    else if (connect_monitor(machine))
        machine->started(machine->ctx);
}

static void launch(struct machine *machine, task_fn *started) {
    AUTO(strings_done) struct strings arguments = {0};
    qemu_command(&arguments, machine->spec, node.kvm, node.tsc_khz);
    machine->started = started;
    priv_launch(machine->spec, &arguments, &machine->to_pass, on_launched, machine);
}

static void on_command_done(void *arg, const json_t *result, const struct error *err) {
    struct machine *machine = arg;
    /* Otherwise `ended` is about to give the real cause. */
    if (!machine->guest_stopped)
        TAKE(machine->done)(machine->ctx, err);
}

static void run(struct machine *machine, const char *command, json_t *arguments, done_fn *done) {
    assert(!machine->done);
    machine->done = done;
    /* Without a monitor, `ended` is on its way. */
    if (machine->qmp)
        qmp_execute(machine->qmp, command, arguments, on_command_done);
    else
        json_decref(arguments);
}

static void pause_guest(struct machine *machine, done_fn *done) {
    machine->paused = true;
    run(machine, "stop", NULL, done);
}

static void resume_guest(struct machine *machine, done_fn *done) {
    machine->paused = false;
    run(machine, "cont", NULL, done);
}

/* Despite its name the command needs no Xen. It is the only one that leaves out the guest's memory. */
static void save(struct machine *machine, bool whole, done_fn *done) {
    run(machine, "xen-save-devices-state", json_pack("{ss sb}", "filename", JAIL_STATE, "live", false), done);
}

static void connect_guest(struct machine *machine, connected_fn *connected, void *ctx) {
    connected(ctx, connect_to(machine, CHANNEL_SOCKET));
}

const struct driver qemu_driver = {
    .name = VMM_QEMU,
    .layout = QEMU_LAYOUT,
    .harvester = &mapped_harvester,
    .create = create,
    .destroy = destroy,
    .prepare = prepare,
    .launch = launch,
    .adopt = adopt,
    .pause = pause_guest,
    .resume = resume_guest,
    .save = save,
    .connect_guest = connect_guest,
};
