#include "exec.h"

#include "crypto/crypto.h"
#include "guest.h"
#include "model/output.h"
#include "process_json.h"

enum {
    OUTPUT_DEFAULT = 16 << 20,
    OUTPUT_MAX = 64 << 20,
};

struct exec {
    struct input input;
    struct output output;
    bool base64;
};

/* Of all the commands that this edge is waiting for. */
static size_t all_output;

static void exec_done(void *arg) {
    struct exec *exec = arg;
    all_output -= output_size(&exec->output);
    bytes_done(&exec->input.data);
    output_done(&exec->output);
}

static json_t *output_json(const struct exec *exec, const struct output_stream *stream) {
    size_t size = stream->kept.size;
    const void *data = size ? (const void *)stream->kept.data : "";
    if (!exec->base64)
        return json_lossy(data, size);
    AUTO_FREE char *text = base64_encode(data, size);
    return json_string_nocheck(text);
}

static void collect(struct call *call, const Berth__Guest__Output *output) {
    struct exec *exec = call->state;
    size_t before = output_size(&exec->output);
    output_add(&exec->output, output->stderr, output->data.data, output->data.len);
    size_t size = output_size(&exec->output);
    all_output += size - before;
    /* Slow readers must not stop a command that prints little. */
    size_t unsent = size > MIB ? http_unsent_size() : 0;
    if (all_output + unsent > OUTPUT_HELD_MAX)
        call_failf(call, ERR_SERVICE_UNAVAILABLE,
                   "the server holds too much output; read it from /v1/sessions/%s/events",
                   call->process_id.text);
}

static void answer(struct call *call, const Berth__Guest__Process *ended) {
    struct exec *exec = call->state;
    struct output *output = &exec->output;
    output_finish(output, ended);
    call_answer(call, 200,
                json_pack("{ss sI ss so so sb sI sI}", "process_id", call->process_id.text, "exit_code",
                          (json_int_t)ended->exit_code, "status", STATUS_NAME(ended->status), "stdout",
                          output_json(exec, &output->out), "stderr", output_json(exec, &output->err),
                          "output_truncated", output_truncated(output), "stdout_omitted_bytes",
                          (json_int_t)output_omitted(&output->out), "stderr_omitted_bytes",
                          (json_int_t)output_omitted(&output->err)));
}

static void on_response(struct call *call, const Berth__Guest__Response *response) {
    struct exec *exec = call->state;
    switch (response->kind_case) {
    case BERTH__GUEST__RESPONSE__KIND_PROCESS:
        break;
    case BERTH__GUEST__RESPONSE__KIND_NOTICE:
        /* The command does not want the rest of its input, which is its right. */
        exec->input.finished = true;
        break;
    case BERTH__GUEST__RESPONSE__KIND_OUTPUT:
        collect(call, response->output);
        break;
    case BERTH__GUEST__RESPONSE__KIND_GAP:
        exec->output.has_gap = true;
        break;
    case BERTH__GUEST__RESPONSE__KIND_EXITED:
        answer(call, response->exited);
        break;
    default:
        guest_misbehaved(call);
    }
}

static void on_writable(struct call *call) {
    input_send(&((struct exec *)call->state)->input, call);
}

void serve_exec(struct call *call) {
    static const struct guest_handler HANDLER = {.response = on_response, .writable = on_writable};
    struct exec *exec = call_state(call, sizeof *exec, exec_done);

    struct error err;
    struct fields fields = fields_open(call->body, COMMAND_FIELDS " input encoding max_output_bytes", &err);
    AUTO(command_done) struct command command = {0};
    command_read(&fields, call, &command);
    exec->base64 = field_choice(&fields, "encoding", "text base64") == 1;
    exec->output.limit = field_int(&fields, "max_output_bytes", 0, OUTPUT_MAX, OUTPUT_DEFAULT);
    bool has_input = field(&fields, "input");
    /* By position, so that a repeated attempt does not give it twice. */
    exec->input = (struct input){.data = field_bytes(&fields, "input", exec->base64),
                                 .close = true,
                                 .positioned = true,
                                 .finished = !has_input};
    if (err.code < 0) {
        call_fail(call, &err);
        return;
    }
    /* Nobody could write to a stdin that was left open. */
    command.start.stdin = has_input;
    command.start.attach = true;
    guest_open(call, &HANDLER, GUEST_REQUEST(START, start, &command.start));
    json_decref(TAKE(call->body));
    on_writable(call);
}
