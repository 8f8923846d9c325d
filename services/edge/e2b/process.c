/* envd's process.Process. */
#include <signal.h>

#include "guest.h"
#include "handlers.h"
#include "process_json.h"
#include "processes.h"
#include "rpc.h"
#include "settings.h"

#define KEEPALIVE "{\"event\":{\"keepalive\":{}}}"

enum {
    TAG_MAX = sizeof(struct id) - sizeof "tag:",
    LISTED_BYTES_MAX = 8 << 20,
    INPUT_FRAME_MAX = 8 << 20
};

void envd_health(struct call *call) {
    Berth__State state = call->sandbox.state;
    call->unplaced = lifecycle_sleeps(state) || state == STATE(FAILED) || state == STATE(DELETING) ||
                     state == STATE(DELETED);
    if (call->unplaced)
        call_failf(call, ERR_NOT_FOUND, "the sandbox is %s", STATE_NAME(state));
    else
        call_answer(call, 204, json_object());
}

/* Gives the call its `guest_id`. */
static void read_selector(struct call *call, const struct fields *parent) {
    struct fields fields = fields_nested(parent, "process", "pid tag");
    if (field(&fields, "tag"))
        FORMAT(call->guest_id.text, "tag:%s", field_text(&fields, "tag", TAG_MAX));
    else
        FORMAT(call->guest_id.text, "pid:%jd", (intmax_t)field_int(&fields, "pid", 0, UINT32_MAX, 0));
}

/* The native `cols` and `rows`; NULL without a terminal. */
static json_t *read_size(const struct fields *parent) {
    struct fields pty = fields_nested(parent, "pty", "size"), size = fields_nested(&pty, "size", "cols rows");
    return !pty.object
               ? NULL
               : json_pack("{sI sI}", "cols", (json_int_t)field_int(&size, "cols", 0, UINT16_MAX, 0) ?: 80,
                           "rows", (json_int_t)field_int(&size, "rows", 0, UINT16_MAX, 0) ?: 24);
}

/* ---- Following one ---- */

struct follower {
    struct rpc_stream rpc;
    bool has_terminal;
};

/* By hand, since base64 needs no escaping and this is the bulk of all traffic. */
static void send_output(struct call *call, const Berth__Guest__Output *output) {
    static const char TAIL[] = "\"}}}";
    char head[48];
    FORMAT(head, "{\"event\":{\"data\":{\"%s\":\"",
           ((struct follower *)call->state)->has_terminal ? "pty"
           : output->stderr                               ? "stderr"
                                                          : "stdout");
    size_t size = strlen(head) + BASE64_SIZE(output->data.len);
    AUTO_FREE char *text = checked(malloc(size + sizeof TAIL));
    base64_encode_to(output->data.data, output->data.len, stpcpy(text, head));
    memcpy(text + size, TAIL, sizeof TAIL);
    rpc_send_text(call, text, size + strlen(TAIL));
}

static void send_end(struct call *call, const Berth__Guest__Process *process) {
    if (process->status == BERTH__GUEST__STATUS__STATUS_TIMED_OUT) {
        rpc_fail(call, &(struct error){-ETIMEDOUT, "the command's time is over"});
        return;
    }
    char status[96];
    if (process->signal)
        FORMAT(status, "signal: %s", sigdescr_np((int)process->signal) ?: "unknown");
    else
        FORMAT(status, "exit status %u", process->exit_code);
    text_lower(status);
    bool starved = process->status == BERTH__GUEST__STATUS__STATUS_OOM_KILLED;
    rpc_send(call,
             json_pack("{s{s{si sb ss so*}}}", "event", "end", "exitCode",
                       process->signal ? -1 : (int)process->exit_code, "exited", !process->signal, "status",
                       status, "error",
                       process->exit_code ? json_sprintf("%s%s", status, starved ? " (out of memory)" : "")
                                          : NULL));
    rpc_finish(call);
}

static void on_event(struct call *call, const Berth__Guest__Response *response) {
    bool begun = call->http->responding;
    if (!begun && response->kind_case == BERTH__GUEST__RESPONSE__KIND_PROCESS) {
        ((struct follower *)call->state)->has_terminal = response->process->has_terminal;
        call->listens = true;
        rpc_send(call, json_pack("{s{s{sI}}}", "event", "start", "pid", (json_int_t)response->process->pid));
    } else if (begun && response->kind_case == BERTH__GUEST__RESPONSE__KIND_OUTPUT) {
        send_output(call, response->output);
    } else if (begun && response->kind_case == BERTH__GUEST__RESPONSE__KIND_EXITED) {
        send_end(call, response->exited);
    } else if (begun && response->kind_case == BERTH__GUEST__RESPONSE__KIND_GAP) {
        call_failf(call, ERR_RATE_LIMITED,
                   "the client fell behind, and %ju bytes of output are no longer kept",
                   (uintmax_t)response->gap->lost_bytes);
    } else {
        guest_misbehaved(call);
    }
}

static void follow(struct call *call, const Berth__Guest__Request *request, const struct error *err) {
    static const struct guest_handler HANDLER = {.response = on_event};
    if (err->code < 0) {
        call_fail(call, err);
        return;
    }
    (void)rpc_stream_state(call, sizeof(struct follower), NULL, KEEPALIVE);
    guest_ask(call, &HANDLER, request);
}

void envd_start(struct call *call) {
    struct error err;
    struct fields fields = fields_open(call->body, "process pty tag stdin", &err);
    struct fields process = fields_nested(&fields, "process", "cmd args envs cwd");
    struct id user = {0};
    if (err.code == 0)
        (void)rpc_user(call, &user, &err);
    json_t *words = json_pack("[s]", field_text(&process, "cmd", PATH_MAX));
    (void)json_array_extend(words, (json_t *)field_list(&process, "args", SIZE_MAX));
    AUTO_JSON json_t *body =
        json_pack("{so sO* sO* ss sb so*}", "command", words, "env", field(&process, "envs"), "cwd",
                  field(&process, "cwd"), "user", user.text, "stdin", field_bool(&fields, "stdin", true),
                  "pty", read_size(&fields));
    AUTO(command_done) struct command command = {0};
    command_read(&(struct fields){.object = body, .err = &err}, call, &command);
    command.start.tag = field_text(&fields, "tag", TAG_MAX);
    command.start.timeout_ms = rpc_timeout_ms(call);
    command.start.attach = command.start.e2b = true;
    follow(call, GUEST_REQUEST(START, start, &command.start), &err);
}

void envd_connect(struct call *call) {
    struct error err;
    struct fields fields = fields_open(call->body, "process", &err);
    read_selector(call, &fields);
    Berth__Guest__Attach attach = BERTH__GUEST__ATTACH__INIT;
    attach.id = call->guest_id.text;
    attach.from_end = true;
    follow(call, GUEST_REQUEST(ATTACH, attach, &attach), &err);
}

/* ---- Listing ---- */

static json_t *info_json(const Berth__Guest__Process *process) {
    json_t *args = json_array(), *envs = json_object();
    for (size_t i = 1; i < MIN(process->n_argv, SHOWN_ARGV_COUNT); i++)
        (void)json_array_append_new(args, json_lossy(process->argv[i].data, process->argv[i].len));
    for (size_t i = 0; process->env && i < process->env->n_variables; i++)
        if (!words_have(E2B_VARIABLES, process->env->variables[i]->key))
            (void)json_object_set_new(envs, process->env->variables[i]->key,
                                      json_text(process->env->variables[i]->value));
    return json_pack("{sI so* s{so so so so}}", "pid", (json_int_t)process->pid, "tag",
                     *process->tag ? json_text(process->tag) : NULL, "config", "cmd",
                     process->n_argv ? json_lossy(process->argv[0].data, process->argv[0].len)
                                     : json_string(""),
                     "args", args, "envs", envs, "cwd", json_lossy(process->cwd.data, process->cwd.len));
}

static void on_listed(struct call *call, const Berth__Guest__Response *response) {
    size_t *size = call->state;
    /* About what it takes once it is JSON. */
    *size += KIB + protobuf_c_message_get_packed_size(&response->base);
    if (response->kind_case == BERTH__GUEST__RESPONSE__KIND_DONE)
        call_answer_result(call);
    else if (response->kind_case != BERTH__GUEST__RESPONSE__KIND_PROCESS || *size > LISTED_BYTES_MAX)
        guest_misbehaved(call);
    else
        (void)json_array_append_new(json_object_get(call->result, "processes"), info_json(response->process));
}

void envd_list(struct call *call) {
    static const struct guest_handler HANDLER = {.response = on_listed};
    (void)call_state(call, sizeof(size_t), NULL);
    call->result = json_pack("{s[]}", "processes");
    guest_ask(call, &HANDLER, GUEST_REQUEST(LIST_PROCESSES, list_processes, PB_EMPTY));
}

/* ---- Steering. These become the native calls. ---- */

/* Takes `body` over. */
static void pass_on(struct call *call, const struct fields *fields, json_t *body, call_fn *serve) {
    read_selector(call, fields);
    json_decref(TAKE_AS(call->body, body ?: json_object()));
    if (fields->err->code < 0)
        call_fail(call, fields->err);
    else
        serve(call);
}

/* Where the bytes are, in base64. */
static const json_t *read_input(const struct fields *parent) {
    struct fields input = fields_nested(parent, "input", "stdin pty");
    return field(&input, "stdin") ?: field(&input, "pty");
}

void envd_input(struct call *call) {
    struct error err;
    struct fields fields = fields_open(call->body, "process input", &err);
    pass_on(call, &fields, json_pack("{sO*}", "data_base64", read_input(&fields)), serve_input);
}

void envd_close_stdin(struct call *call) {
    struct error err;
    struct fields fields = fields_open(call->body, "process", &err);
    pass_on(call, &fields, json_pack("{sb}", "close", true), serve_input);
}

void envd_signal(struct call *call) {
    struct error err;
    struct fields fields = fields_open(call->body, "process signal", &err);
    const char *name = json_is_string(field(&fields, "signal"))
                           ? skip_prefix(field_text(&fields, "signal", 32), "SIGNAL_")
                           : NULL;
    pass_on(call, &fields,
            name ? json_pack("{ss}", "signal", name) : json_pack("{sO*}", "signal", field(&fields, "signal")),
            serve_signal);
}

void envd_resize(struct call *call) {
    struct error err;
    struct fields fields = fields_open(call->body, "process pty", &err);
    pass_on(call, &fields, read_size(&fields), serve_resize);
}

/* ---- A stream of input ---- */

struct writer {
    struct rpc_stream rpc;
    struct bytes data;
    size_t sent;
    bool finished;
};

static void writer_done(void *writer) {
    bytes_done(&((struct writer *)writer)->data);
}

static void on_written(struct call *call, const Berth__Guest__Response *response) {
    if (response->kind_case != BERTH__GUEST__RESPONSE__KIND_DONE) {
        guest_misbehaved(call);
        return;
    }
    rpc_send(call, json_object());
    rpc_finish(call);
}

static call_fn write_more;

static void send_input(struct call *call, const uint8_t *data, size_t size, bool more) {
    static const struct guest_handler HANDLER = {.response = on_written, .writable = write_more};
    Berth__Guest__Input input = BERTH__GUEST__INPUT__INIT;
    input.id = call->guest_id.text;
    input.data = pb_bytes(data, size);
    input.more = more;
    if (call->stream)
        guest_send(call, GUEST_REQUEST(INPUT, input, &input));
    else
        guest_open(call, &HANDLER, GUEST_REQUEST(INPUT, input, &input));
}

static int take_message(struct call *call, struct bytes text, struct error *err) {
    struct writer *writer = call->state;
    AUTO_JSON json_t *message = NULL;
    if (json_count_marks((const char *)text.data, text.size) > 64 ||
        json_read_object(text, &message, err) < 0)
        return error_set(err, ERR_INVALID_REQUEST, "a frame holds no message of this call");
    struct fields fields = fields_open(message, call->stream ? "data keepalive" : "start", err);
    struct fields start = fields_nested(&fields, "start", "process"),
                  data = fields_nested(&fields, "data", "input");
    AUTO_JSON json_t *holder = json_pack("{sO*}", "input", read_input(&data));
    bytes_done(&writer->data);
    writer->data = field_bytes(&(struct fields){.object = holder, .err = err}, "input", true);
    writer->sent = 0;
    if (!call->stream)
        read_selector(call, &start);
    if (!call->stream && err->code == 0)
        send_input(call, NULL, 0, true);
    return err->code;
}

/* 1 if it has got further. */
static int write_once(struct call *call, struct error *err) {
    struct writer *writer = call->state;
    struct http_request *http = call->http;
    size_t size = MIN(writer->data.size - writer->sent, stream_chunk(call->stream));
    if (writer->finished || (call->stream && !stream_writable(call->stream)))
        return 0;
    if (size > 0) {
        send_input(call, writer->data.data + TAKE_AS(writer->sent, writer->sent + size), size, true);
        return 1;
    }
    int r = rpc_peek(http->body, &size, err);
    if (r < 0 || size > INPUT_FRAME_MAX)
        return r < 0
                   ? r
                   : error_set(err, ERR_INVALID_REQUEST, "a frame is larger than %d bytes", INPUT_FRAME_MAX);
    if (r > 0 && evbuffer_get_length(http->body) >= RPC_HEAD + size) {
        r = take_message(
            call, (struct bytes){evbuffer_pullup(http->body, (ev_ssize_t)(RPC_HEAD + size)) + RPC_HEAD, size},
            err);
        (void)evbuffer_drain(http->body, RPC_HEAD + size);
        return r ?: 1;
    }
    http->body_room = MAX(RPC_HEAD + size, (size_t)HTTP_BUFFER_FULL);
    http_read_more(http);
    if (!http->body_complete)
        return 0;
    if (!call->stream || evbuffer_get_length(http->body))
        return error_set(err, ERR_INVALID_REQUEST, "the body ends before a whole frame");
    writer->finished = true;
    call->listens = false;
    send_input(call, NULL, 0, false);
    return 0;
}

static void write_more(struct call *call) {
    struct error err;
    int r = 1;
    while (r > 0)
        r = write_once(call, &err);
    if (r < 0)
        call_fail(call, &err);
}

static void on_body(void *call) {
    write_more(call);
}

void envd_stream_input(struct call *call) {
    (void)rpc_stream_state(call, sizeof(struct writer), writer_done, "{}");
    /* Until the client has sent the last of it. */
    call->listens = true;
    call->http->on_body = on_body;
    call->http->on_gone = call_end;
    if (http_client_gone(call->http))
        call_end(call);
    else
        write_more(call);
}
