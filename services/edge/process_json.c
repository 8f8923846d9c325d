#include "process_json.h"

#include <signal.h>

#include "guest.h"
#include "model/spec.h"

enum {
    SIGNAL_MAX = 64
};

struct id process_id_of(const struct call *call, const char *guest_id) {
    return process_id_make(call->sandbox_id.text, guest_id, call->sandbox.epoch);
}

struct id process_guest_id(const struct id *process_id) {
    struct id id;
    FORMAT(id.text, "%.*s", GUEST_ID_CHARS, process_id->text + strlen("proc_") + ID_CHARS);
    return id;
}

uint64_t process_epoch(const struct id *process_id) {
    return strtoull(process_id->text + strlen("proc_") + ID_CHARS + GUEST_ID_CHARS, NULL, 10);
}

Berth__Guest__Terminal terminal_read(const struct fields *fields) {
    Berth__Guest__Terminal terminal = BERTH__GUEST__TERMINAL__INIT;
    terminal.cols = field_int(fields, "cols", 1, UINT16_MAX, 80);
    terminal.rows = field_int(fields, "rows", 1, UINT16_MAX, 24);
    return terminal;
}

static void read_argv(const struct fields *fields, Berth__Guest__Start *start) {
    const json_t *words = field(fields, "command");
    if (json_array_size(words) == 0 || json_array_size(words) > ARGV_COUNT_MAX) {
        field_refuse(fields, "command",
                     "must be an array of 1 to %d strings, such as [\"sh\", \"-c\", \"ls\"]", ARGV_COUNT_MAX);
        return;
    }
    start->argv = xcalloc(json_array_size(words), sizeof *start->argv);
    size_t index, total = 0;
    json_t *word;
    json_array_foreach (words, index, word) {
        if (!json_is_string(word) || strlen(json_string_value(word)) != json_string_length(word))
            field_refuse(fields, "command", "must hold only strings without a NUL, and item %zu is not one",
                         index);
        start->argv[start->n_argv++] = pb_bytes(json_string_value(word), json_string_length(word));
        total += json_string_length(word);
    }
    if (start->argv[0].len == 0)
        field_refuse(fields, "command", "must begin with a program's name");
    if (total > ARGV_BYTES_MAX)
        field_refuse(fields, "command", "is larger than %d bytes; send long text as input or as a file",
                     ARGV_BYTES_MAX);
}

void command_read(const struct fields *fields, struct call *call, struct command *command) {
    call->process_id = process_id_of(call, call->seed.text);
    call->guest_id = process_guest_id(&call->process_id);
    Berth__Guest__Start *start = &command->start;
    *start = (Berth__Guest__Start)BERTH__GUEST__START__INIT;
    start->id = (char *)call->guest_id.text;
    read_argv(fields, start);
    const char *cwd = field_text(fields, "cwd", 4095);
    start->cwd = pb_bytes(cwd, strlen(cwd));
    start->user = field_text(fields, "user", 63);
    start->timeout_ms = field_duration(fields, "timeout");
    start->stdin = field_bool(fields, "stdin", false);

    struct fields with_placeholders = *fields;
    AUTO_JSON json_t *merged = json_pack("{sO*}", "env", call->placeholders);
    if (call->placeholders && (!field(fields, "env") ||
                               json_object_update(call->placeholders, (json_t *)field(fields, "env")) == 0))
        with_placeholders.object = merged;
    command->variables = field_pairs(&with_placeholders, "env");
    command->env = field_environment(fields, command->variables);
    start->env = &command->env;
    struct fields pty = fields_nested(fields, "pty", "cols rows");
    command->terminal = terminal_read(&pty);
    start->terminal = pty.object ? &command->terminal : NULL;

    if (fields->err->code == 0 && protobuf_c_message_get_packed_size(&start->base) > STREAM_MESSAGE_MAX - KIB)
        field_refuse(fields, "command", "and env are too large together");
}

void command_done(struct command *command) {
    free(command->start.argv);
    pairs_done(&command->variables);
}

uint32_t signal_read(const struct fields *fields) {
    field_require(fields, "signal");
    if (!json_is_string(field(fields, "signal")))
        return field_int(fields, "signal", 1, SIGNAL_MAX, 0);
    const char *name = field_text(fields, "signal", 32);
    int64_t number = 0;
    if (text_to_int(name, 1, SIGNAL_MAX, &number))
        return number;
    name += strncasecmp(name, "SIG", 3) == 0 ? 3 : 0;
    for (number = 1; number < SIGNAL_MAX; number++)
        if (sigabbrev_np((int)number) && strcasecmp(name, sigabbrev_np((int)number)) == 0)
            return number;
    field_refuse(fields, "signal", "must be a name such as \"SIGTERM\", or a number from 1 to %d",
                 SIGNAL_MAX);
    return 0;
}

json_t *process_json(const struct call *call, const Berth__Guest__Process *process) {
    json_t *command = json_array();
    for (size_t i = 0; i < MIN(process->n_argv, SHOWN_ARGV_COUNT); i++)
        (void)json_array_append_new(command, json_lossy(process->argv[i].data, process->argv[i].len));
    bool running = process->status == BERTH__GUEST__STATUS__STATUS_RUNNING;
    json_t *view = json_pack(
        "{so sI so so so ss so}", "process_id", json_text(process_id_of(call, process->id).text), "pid",
        (json_int_t)process->pid, "command", command, "cwd", json_lossy(process->cwd.data, process->cwd.len),
        "user", json_lossy(process->user.data, process->user.len), "state", running ? "running" : "exited",
        "started_at", json_time(process->started_at));
    if (!running)
        (void)json_object_update_new(view,
                                     json_pack("{sI ss so so}", "exit_code", (json_int_t)process->exit_code,
                                               "exit_status", STATUS_NAME(process->status), "signal",
                                               process->signal ? json_integer(process->signal) : json_null(),
                                               "ended_at", json_time(process->ended_at)));
    return view;
}

Berth__Guest__Input input_next(struct input *input, const struct call *call) {
    /* The first message needs no credit. It is large, so that two callers' input does not mingle. */
    size_t size =
        MIN(input->data.size - input->sent, call->stream ? stream_chunk(call->stream) : STREAM_CHUNK);
    Berth__Guest__Input chunk = BERTH__GUEST__INPUT__INIT;
    chunk.id = (char *)call->guest_id.text;
    chunk.data = pb_bytes(size ? input->data.data + input->sent : NULL, size);
    chunk.positioned = input->positioned;
    chunk.offset = input->offset + input->sent;
    input->sent += size;
    input->finished = input->sent == input->data.size;
    chunk.more = !input->finished;
    chunk.close = input->finished && input->close;
    return chunk;
}

void input_send(struct input *input, struct call *call) {
    while (!input->finished && stream_writable(call->stream)) {
        Berth__Guest__Input chunk = input_next(input, call);
        guest_send(call, GUEST_REQUEST(INPUT, input, &chunk));
    }
}
