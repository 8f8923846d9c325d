#include "exec.h"

#include <uthash.h>

#include "bus/bus.h"
#include "model/output.h"
#include "model/spec.h"
#include "model/wire_error.h"
#include "node.h"
#include "sandbox.h"
#include "stream/stream.h"
#include "subjects.h"

/* More wait with the scheduler. */
enum {
    EXECS_MAX = 4096
};

struct exec {
    Berth__Assignment *assignment;
    struct stream *stream;
    struct output output;
    UT_hash_handle hh;
};

static struct exec *execs;

static struct sandbox *find_run(const Berth__Assignment *assignment) {
    struct sandbox *sandbox = sandbox_find(assignment->sandbox_id);
    return sandbox && sandbox->generation == assignment->generation && sandbox->state == STATE(RUNNING)
               ? sandbox
               : NULL;
}

static bool transmit(void *arg, const Berth__Packet *packet) {
    const struct sandbox *sandbox = find_run(((struct exec *)arg)->assignment);
    if (sandbox)
        vm_forward(sandbox->vm, RELAY_TO_EXEC, packet, false);
    return sandbox;
}

static struct stream_table streams = {.transmit = transmit};

static void receive(void *arg) {
    AUTO_PB Berth__Packet *packet = arg;
    stream_table_receive(&streams, packet);
}

/* The relay's allowance bounds how many wait. */
void exec_receive(const Berth__Packet *packet) {
    loop_post(receive, pb_copy(&packet->base));
}

static void exec_free(struct exec *exec) {
    HASH_DEL(execs, exec);
    stream_close(exec->stream);
    output_done(&exec->output);
    pb_free(exec->assignment);
    free(exec);
}

static void end(struct exec *exec, Berth__ExecResult *result, Berth__Error *error) {
    Berth__ExecEnd outcome = BERTH__EXEC_END__INIT;
    outcome.operation_id = exec->assignment->exec->operation_id;
    outcome.result = result;
    outcome.error = error;
    Berth__Report report = BERTH__REPORT__INIT;
    report.sandbox_id = exec->assignment->sandbox_id;
    report.generation = exec->assignment->generation;
    report.exec = &outcome;
    AUTO_BYTES struct bytes packed = pb_pack(&report.base);
    bus_store(SUBJECT(SUBJECT_REPORT, node.id), packed, NULL, NULL);
    exec_free(exec);
}

static void fail(struct exec *exec, const struct error *err) {
    Berth__Error reason = wire_error(err);
    end(exec, NULL, &reason);
}

static void succeed(struct exec *exec, const Berth__Guest__Process *process) {
    struct pb_name status = pb_enum_name(&berth__guest__status__descriptor, process->status);
    Berth__ExecResult result = BERTH__EXEC_RESULT__INIT;
    result.exit_code = process->exit_code;
    result.status = status.text;
    struct output *output = &exec->output;
    output_finish(output, process);
    result.stdout = pb_bytes(output->out.kept.data, output->out.kept.size);
    result.stderr = pb_bytes(output->err.kept.data, output->err.kept.size);
    result.output_truncated = output_truncated(output);
    result.stdout_omitted_bytes = output_omitted(&output->out);
    result.stderr_omitted_bytes = output_omitted(&output->err);
    end(exec, &result, NULL);
}

static void on_message(void *arg, const void *data, size_t size) {
    struct exec *exec = arg;
    AUTO_PB Berth__Guest__Response *response = pb_unpack(&berth__guest__response__descriptor, data, size);
    struct error err = {ERR_INTERNAL, "the sandbox's guestd broke the protocol"};
    switch (response ? response->kind_case : BERTH__GUEST__RESPONSE__KIND__NOT_SET) {
    case BERTH__GUEST__RESPONSE__KIND_PROCESS:
    case BERTH__GUEST__RESPONSE__KIND_NOTICE:
        break;
    case BERTH__GUEST__RESPONSE__KIND_OUTPUT:
        output_add(&exec->output, response->output->stderr, response->output->data.data,
                   response->output->data.len);
        break;
    case BERTH__GUEST__RESPONSE__KIND_GAP:
        exec->output.has_gap = true;
        break;
    case BERTH__GUEST__RESPONSE__KIND_EXITED:
        succeed(exec, response->exited);
        break;
    case BERTH__GUEST__RESPONSE__KIND_ERROR:
        error_from_wire(&err, response->error);
        fail(exec, &err);
        break;
    default:
        fail(exec, &err);
    }
}

/* The sandbox has gone to sleep, or is gone. The record knows which. */
static void on_closed(void *arg, const struct error *err) {
    struct exec *exec = arg;
    exec->stream = NULL;
    exec_free(exec);
}

static void start(struct exec *exec, const struct sandbox *sandbox) {
    static const struct stream_handler HANDLER = {.message = on_message, .closed = on_closed};
    const Berth__Exec *order = exec->assignment->exec;
    AUTO_PB Berth__Environment *env = NULL;
    struct error err = {ERR_INVALID_REQUEST, "command and env are too large together"};
    int r = sandbox_open_env(sandbox, order->sealed_env, &env, &err);
    Berth__Guest__Start command = *order->start;
    command.env = env;
    command.attach = true;
    command.stdin = order->input.len > 0;
    if (r < 0 || protobuf_c_message_get_packed_size(&command.base) > STREAM_MESSAGE_MAX - KIB) {
        fail(exec, &err);
        return;
    }
    exec->stream = stream_open(&streams, exec, &HANDLER, exec);
    stream_send(exec->stream, &GUEST_REQUEST(START, start, &command)->base);
    /* By position, so that a repeat does not give it twice. */
    Berth__Guest__Input input = BERTH__GUEST__INPUT__INIT;
    input.id = command.id;
    input.data = order->input;
    input.positioned = input.close = true;
    if (command.stdin)
        stream_send(exec->stream, &GUEST_REQUEST(INPUT, input, &input)->base);
}

void exec_assign(Berth__Assignment *given) {
    AUTO_PB Berth__Assignment *assignment = given;
    const Berth__Exec *order = assignment->exec;
    const struct sandbox *sandbox = find_run(assignment);
    struct exec *exec;
    HASH_FIND_STR(execs, order->operation_id, exec);
    if (!sandbox || !order->start || !id_valid(order->start->id, "") || order->input.len > EXEC_INPUT_MAX ||
        (exec ? exec->assignment->generation == assignment->generation : HASH_COUNT(execs) >= EXECS_MAX))
        return;
    if (exec)
        exec_free(exec);
    exec = NEW(struct exec);
    *exec = (struct exec){.assignment = TAKE(assignment),
                          .output.limit = MIN(order->max_output_bytes, EXEC_OUTPUT_MAX)};
    HASH_ADD_KEYPTR(hh, execs, order->operation_id, strlen(order->operation_id), exec);
    start(exec, sandbox);
}
