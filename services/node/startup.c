#include "startup.h"

#include "base/clock.h"
#include "console.h"
#include "model/template.h"
#include "model/wire_error.h"

enum {
    RETRY_MS = 200,
    OUTPUT_MS = 1000,
    TAIL_BYTES = 300
};

/* While a VM has one, its calls are answered with the VM as their context. */
struct startup {
    const Berth__TemplateConfig *config;
    done_fn *done;
    int64_t deadline;
    struct watch timer;
    struct error failure;
    /* The end of the last command's output. */
    char tail[TAIL_BYTES + 1];
};

void startup_free(struct startup *startup) {
    if (startup)
        watch_stop(&startup->timer);
    free(startup);
}

void startup_note_output(struct startup *startup, ProtobufCBinaryData data) {
    (void)console_keep_tail(startup->tail, strlen(startup->tail), TAIL_BYTES, data.data, data.len);
}

static void finish(struct vm *vm, const struct error *err) {
    struct startup *startup = TAKE(vm->startup);
    startup->done(vm->ctx, err);
    startup_free(startup);
}

static void run(struct vm *vm, const char *id, char *const *words, size_t count, int64_t timeout_ms,
                done_fn *done) {
    AUTO_FREE ProtobufCBinaryData *argv = xcalloc(count, sizeof *argv);
    for (size_t i = 0; i < count; i++)
        argv[i] = pb_bytes(words[i], strlen(words[i]));
    Berth__Guest__Start start = BERTH__GUEST__START__INIT;
    start.id = (char *)id;
    start.argv = argv;
    start.n_argv = count;
    start.timeout_ms = timeout_ms;
    start.attach = timeout_ms > 0;
    vm_call(vm, GUEST_REQUEST(START, start, &start), timeout_ms + GUEST_TIMEOUT_MS, done);
}

static void on_output_read(void *arg, const struct error *err) {
    struct startup *startup = ((struct vm *)arg)->startup;
    const char *tail = text_trim(startup->tail);
    if (*tail)
        error_set(&startup->failure, ERR_OPERATION_FAILED, "%s; the output ends: %s",
                  PATH("%s", startup->failure.message), tail);
    finish(arg, &startup->failure);
}

static void check(void *vm);

/* A start command that exits with 0 may have left a server behind. */
static void on_looked(void *arg, const struct error *err) {
    struct vm *vm = arg;
    struct startup *startup = vm->startup;
    uint32_t code = !err && vm->response->kind_case == BERTH__GUEST__RESPONSE__KIND_PROCESS
                        ? vm->response->process->exit_code
                        : 0;
    if (!code && clock_monotonic_ms() < startup->deadline) {
        watch_after(&startup->timer, RETRY_MS, check, vm);
        return;
    }
    if (code)
        error_set(&startup->failure, ERR_OPERATION_FAILED, "its start command exited with %u", code);
    else
        error_set(&startup->failure, ERR_OPERATION_FAILED, "it was not ready after %s",
                  duration_format(startup->config->ready_timeout_ms ?: READY_MS_DEFAULT).text);
    Berth__Guest__Attach attach = BERTH__GUEST__ATTACH__INIT;
    attach.id = GUEST_START_ID;
    vm_call(vm, GUEST_REQUEST(ATTACH, attach, &attach), OUTPUT_MS, on_output_read);
}

static void not_ready(struct vm *vm) {
    Berth__Guest__ProcessRef process = BERTH__GUEST__PROCESS_REF__INIT;
    process.id = GUEST_START_ID;
    vm_call(vm, GUEST_REQUEST(GET_PROCESS, get_process, &process), GUEST_TIMEOUT_MS, on_looked);
}

static void on_checked(void *arg, const struct error *err) {
    struct vm *vm = arg;
    if (err || vm->response->exited->exit_code)
        not_ready(vm);
    else
        finish(vm, NULL);
}

static void on_connected(void *arg, const struct error *err) {
    struct vm *vm = arg;
    const Berth__TemplateConfig *config = vm->startup->config;
    int64_t left = vm->startup->deadline - clock_monotonic_ms();
    if (err)
        not_ready(vm);
    else if (config->n_ready_command)
        run(vm, id_new("").text, config->ready_command, config->n_ready_command, MAX(left, SECOND_MS),
            on_checked);
    else
        finish(vm, NULL);
}

static void check(void *arg) {
    struct vm *vm = arg;
    Berth__Guest__Connect connect = BERTH__GUEST__CONNECT__INIT;
    connect.port = vm->startup->config->ready_port;
    vm->startup->tail[0] = '\0';
    if (connect.port)
        vm_call(vm, GUEST_REQUEST(CONNECT, connect, &connect), GUEST_TIMEOUT_MS, on_connected);
    else
        on_connected(vm, NULL);
}

static void on_started(void *vm, const struct error *err) {
    if (err)
        finish(vm, err);
    else
        check(vm);
}

void startup_run(struct vm *vm, const Berth__TemplateConfig *config, done_fn *done) {
    if (!template_starts(config)) {
        done(vm->ctx, NULL);
        return;
    }
    vm->startup = NEW(struct startup);
    *vm->startup =
        (struct startup){config, done, clock_monotonic_ms() + (config->ready_timeout_ms ?: READY_MS_DEFAULT)};
    size_t count = config->n_entrypoint + config->n_command;
    AUTO_FREE char **words = xcalloc(count + 1, sizeof(char *));
    for (size_t i = 0; i < count; i++)
        words[i] =
            i < config->n_entrypoint ? config->entrypoint[i] : config->command[i - config->n_entrypoint];
    if (count)
        run(vm, GUEST_START_ID, words, count, 0, on_started);
    else
        check(vm);
}
