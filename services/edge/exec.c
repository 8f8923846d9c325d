#include "exec.h"

#include "crypto/crypto.h"
#include "guest.h"
#include "process_json.h"

enum {
    OUTPUT_DEFAULT = 16 << 20,
    OUTPUT_MAX = 64 << 20,
};

struct exec {
    struct input input;
    struct evbuffer *output[2];
    /* stdout and stderr count together. */
    size_t size, limit;
    bool base64, truncated;
};

/* Of all the commands that this edge is waiting for. */
static size_t all_output;

static void exec_done(void *arg) {
    struct exec *exec = arg;
    all_output -= exec->size;
    bytes_done(&exec->input.data);
    evbuffer_free(exec->output[0]);
    evbuffer_free(exec->output[1]);
}

static json_t *output_json(const struct exec *exec, struct evbuffer *output) {
    size_t size = evbuffer_get_length(output);
    const void *data = size ? checked(evbuffer_pullup(output, -1)) : "";
    if (!exec->base64)
        return json_lossy(data, size);
    AUTO_FREE char *text = base64_encode(data, size);
    return json_string_nocheck(text);
}

static void collect(struct call *call, const Berth__Guest__Output *output) {
    struct exec *exec = call->state;
    size_t size = MIN(output->data.len, exec->limit - exec->size);
    exec->truncated |= size < output->data.len;
    /* Slow readers must not stop a command that prints little. */
    size_t unsent = exec->size + size > MIB ? http_unsent_size() : 0;
    if (all_output + size + unsent > OUTPUT_HELD_MAX) {
        call_failf(call, ERR_SERVICE_UNAVAILABLE,
                   "the server holds too much output; read it from /v1/sessions/%s/events",
                   call->process_id.text);
        return;
    }
    if (size > 0)
        (void)evbuffer_add(exec->output[!!output->stderr], output->data.data, size);
    exec->size += size;
    all_output += size;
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
        exec->truncated = true;
        break;
    case BERTH__GUEST__RESPONSE__KIND_EXITED:
        call_answer(call, 200,
                    json_pack("{ss sI ss so so sb}", "process_id", call->process_id.text, "exit_code",
                              (json_int_t)response->exited->exit_code, "status",
                              STATUS_NAME(response->exited->status), "stdout",
                              output_json(exec, exec->output[0]), "stderr",
                              output_json(exec, exec->output[1]), "output_truncated", exec->truncated));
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
    exec->output[0] = checked(evbuffer_new());
    exec->output[1] = checked(evbuffer_new());

    struct error err;
    struct fields fields = fields_open(call->body, COMMAND_FIELDS " input encoding max_output_bytes", &err);
    AUTO(command_done) struct command command = {0};
    command_read(&fields, call, &command);
    exec->base64 = field_choice(&fields, "encoding", "text base64") == 1;
    exec->limit = field_int(&fields, "max_output_bytes", 0, OUTPUT_MAX, OUTPUT_DEFAULT);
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
