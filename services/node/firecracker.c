/*
 * The driver for Firecracker. It makes its own sockets, in a directory of its jail that berth-priv opens, and
 * says on its console when the first is there. It ends with its guest, so the console has the only reason.
 */
#include "console.h"
#include "firecracker_api.h"
#include "firecracker_setup.h"
#include "harvest.h"
#include "host/vmm.h"
#include "model/wire_error.h"
#include "pool/pool.h"
#include "priv_client.h"
#include "vsock.h"

enum {
    QUOTED_MAX = 300,
    /* In case it says nothing. */
    CONNECT_RETRY_MS = 10,
    LAST_WORDS_MS = 2000
};

struct machine {
    const struct machine_spec *spec;
    done_fn *ended;
    void *ctx;
    struct sock_fds to_pass;
    struct console console;
    int sockets;
    struct api *api;
    struct watch retry;
    /* Requests that wait for the API's connection, and whom to tell of them or of those under way. */
    json_t *waiting;
    done_fn *on_answer, *done;
    task_fn *started;
    struct vsock_dial dial;
};

static struct machine *create(const struct machine_spec *spec, done_fn *ended, void *ctx) {
    struct machine *machine = NEW(struct machine);
    *machine = (struct machine){.spec = spec, .ended = ended, .ctx = ctx, .sockets = -1};
    return machine;
}

static void let_go(struct machine *machine) {
    local_forget(&priv, machine);
    console_stop(&machine->console);
    watch_stop(&machine->retry);
    vsock_dial_cancel(&machine->dial);
    api_free(TAKE(machine->api));
    close_at(&machine->sockets);
}

static void destroy(struct machine *machine) {
    let_go(machine);
    json_decref(machine->waiting);
    sock_fds_done(&machine->to_pass);
    free(machine);
}

static void end(struct machine *machine, const char *what, const char *quoted) {
    struct error err;
    error_set(&err, -EIO, "%s%s%.*s", what, *quoted ? ": " : "",
              (int)MIN(strcspn(quoted, "\r\n"), QUOTED_MAX), quoted);
    let_go(machine);
    machine->ended(machine->ctx, &err);
}

static void on_gone(void *arg) {
    struct machine *machine = arg;
    console_stop(&machine->console);
    const char *text = machine->console.text;
    struct error cause;
    if (console_explain(text, &cause) || strstr(text, "exiting successfully")) {
        let_go(machine);
        machine->ended(machine->ctx, &cause);
    } else {
        end(machine, "the VMM ended", strstr(text, "Error: ") ?: "");
    }
}

/* It gives its reason after it has closed the API, so the end of its console is waited for. */
static void on_api_closed(void *arg) {
    struct machine *machine = arg;
    api_free(TAKE(machine->api));
    close_at(&machine->sockets);
    watch_after(&machine->retry, machine->console.ended ? 0 : LAST_WORDS_MS, on_gone, machine);
}

static void send_waiting(struct machine *machine) {
    if (machine->api && machine->waiting)
        api_run(machine->api, TAKE(machine->waiting), machine->on_answer);
}

static void run(struct machine *machine, json_t *requests, done_fn *on_answer) {
    assert(!machine->waiting);
    machine->waiting = checked(requests);
    machine->on_answer = on_answer;
    send_waiting(machine);
}

static void connect_api(void *arg) {
    struct machine *machine = arg;
    if (machine->api || machine->sockets < 0)
        return;
    int fd = sock_connect_at(machine->sockets, FIRECRACKER_API_SOCKET, SOCK_STREAM);
    if (fd >= 0) {
        machine->api = api_new(fd, on_api_closed, machine);
        send_waiting(machine);
    } else if (machine->started || (fd != -ECONNREFUSED && fd != -ENOENT && fd != -ENOTSOCK)) {
        watch_after(&machine->retry, CONNECT_RETRY_MS, connect_api, machine);
    } else {
        on_gone(machine);
    }
}

static void on_console(void *arg) {
    struct machine *machine = arg;
    /* With a connection, its end is the news, and may come after an answer that gives the cause. */
    if ((machine->console.ended && !machine->api) || console_has_halted(machine->console.text))
        on_gone(machine);
    else
        connect_api(machine);
}

static void ask_for_sockets(void *arg);

static void on_sockets(void *arg, const void *response, struct sock_fds *fds, const struct error *err) {
    struct machine *machine = arg;
    if (err && err->code == ERR_SERVICE_UNAVAILABLE) {
        watch_after(&machine->retry, CONNECT_RETRY_MS, ask_for_sockets, machine);
    } else if (err || fds->count != 1) {
        on_gone(machine);
    } else {
        machine->sockets = TAKE_FD(fds->items[0]);
        connect_api(machine);
    }
}

static void ask_for_sockets(void *arg) {
    struct machine *machine = arg;
    priv_call_jail(PRIV_KIND(SOCKETS), machine->spec->vm_id, on_sockets, machine);
}

static void adopt(struct machine *machine) {
    console_follow(&machine->console, POOL_PATH(POOL_VMS, machine->spec->vm_id, POOL_CONSOLE), on_console,
                   machine);
    ask_for_sockets(machine);
}

static int prepare(struct machine *machine, struct error *err) {
    const struct machine_spec *spec = machine->spec;
    struct sock_fds *fds = &machine->to_pass;
    AUTO_BYTES struct bytes state = {0};
    if (*spec->image &&
        file_read(POOL_PATH(POOL_IMAGES, spec->image, POOL_STATE), POOL_STATE_MAX, &state, err) < 0)
        return err->code;
    if (jail_file_make(spec->vm_id, POOL_STATE, state, err) < 0 ||
        jail_file_make(spec->vm_id, POOL_DIFF, (struct bytes){0}, err) < 0 ||
        (fds->items[fds->count++] = console_make(POOL_PATH(POOL_VMS, spec->vm_id, POOL_CONSOLE), err)) < 0)
        return err->code;
    return 0;
}

static void on_set_up(void *arg, const struct error *err) {
    struct machine *machine = arg;
    if (err)
        end(machine, "cannot start the VM", err->message);
    else
        TAKE(machine->started)(machine->ctx);
}

static void on_launched(void *arg, const void *response, struct sock_fds *fds, const struct error *err) {
    struct machine *machine = arg;
    if (err) {
        end(machine, "cannot launch the VMM", err->message);
        return;
    }
    run(machine, firecracker_setup(machine->spec), on_set_up);
    adopt(machine);
}

static void launch(struct machine *machine, task_fn *started) {
    AUTO(strings_done) struct strings arguments = {0};
    strings_add_words(&arguments, "--api-sock " JAIL_SOCKETS "/" FIRECRACKER_API_SOCKET);
    machine->started = started;
    priv_launch(machine->spec, &arguments, &machine->to_pass, on_launched, machine);
}

static void on_done(void *arg, const struct error *err) {
    struct machine *machine = arg;
    TAKE(machine->done)(machine->ctx, err);
}

static void set_state(struct machine *machine, const char *state, done_fn *done) {
    machine->done = done;
    run(machine, json_pack("[[s{ss}]]", "PATCH /vm", "state", state), on_done);
}

static void pause_guest(struct machine *machine, done_fn *done) {
    set_state(machine, "Paused", done);
}

static void resume_guest(struct machine *machine, done_fn *done) {
    set_state(machine, "Resumed", done);
}

static void save(struct machine *machine, bool whole, done_fn *done) {
    vsock_dial_cancel(&machine->dial);
    machine->done = done;
    run(machine,
        json_pack("[[s{ss ss ss}]]", "PUT /snapshot/create", "snapshot_type", whole ? "Full" : "Diff",
                  "snapshot_path", JAIL_STATE, "mem_file_path", JAIL_DIFF),
        on_done);
}

static void connect_guest(struct machine *machine, connected_fn *connected, void *ctx) {
    vsock_dial(&machine->dial, sock_connect_at(machine->sockets, FIRECRACKER_VSOCK_SOCKET, SOCK_STREAM),
               connected, ctx);
}

const struct driver firecracker_driver = {
    .name = VMM_FIRECRACKER,
    .layout = FIRECRACKER_LAYOUT,
    .harvester = &diff_harvester,
    .saving_breaks_channel = true,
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
