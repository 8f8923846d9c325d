#include "processes.h"

#include "base/clock.h"
#include "guest.h"
#include "page.h"
#include "process_json.h"
#include "routes.h"
#include "tokens.h"

#define TOKEN_LIFE_MS DAY_MS
/* More than any honest guest runs. */
enum {
    LISTED_MAX = 4096
};

static const struct guest_handler EXPECT_DONE = {.response = guest_answer_ok};

static void on_started(struct call *call, const Berth__Guest__Response *response) {
    if (response->kind_case != BERTH__GUEST__RESPONSE__KIND_PROCESS) {
        guest_misbehaved(call);
        return;
    }
    const char *id = call->process_id.text;
    int64_t expires_at = clock_now() + TOKEN_LIFE_MS * 1000;
    AUTO_FREE char *token = token_make(call, expires_at);
    json_t *attach = json_pack("{so so ss so}", "url", json_sprintf("/v1/sessions/%s/attach", id),
                               "events_url", json_sprintf("/v1/sessions/%s/events", id), "token", token,
                               "expires_at", json_time(expires_at));
    bool running = response->process->status == BERTH__GUEST__STATUS__STATUS_RUNNING;
    call_answer(call, 201,
                json_pack("{ss ss ss ss so}", "session_id", id, "process_id", id, "sandbox_id",
                          call->sandbox_id.text, "state", running ? "running" : "exited", "attach", attach));
}

void serve_start(struct call *call) {
    static const struct guest_handler HANDLER = {.response = on_started};
    struct error err;
    struct fields fields = fields_open(call->body, COMMAND_FIELDS, &err);
    AUTO(command_done) struct command command = {0};
    command_read(&fields, call, &command);
    if (err.code < 0)
        call_fail(call, &err);
    else
        guest_ask(call, &HANDLER, GUEST_REQUEST(START, start, &command.start));
}

/* The cursor is a pid, and the list is in their order, so a page survives commands that end. */
struct listing {
    int64_t limit, after;
    size_t seen, size;
    json_t *found[LISTED_MAX];
    size_t count;
};

static void listing_done(void *arg) {
    struct listing *listing = arg;
    while (listing->count)
        json_decref(listing->found[--listing->count]);
}

static int by_pid(const void *a, const void *b) {
    int64_t first = json_member_int(*(json_t *const *)a, "pid"),
            second = json_member_int(*(json_t *const *)b, "pid");
    return (first > second) - (first < second);
}

static void answer_listing(struct call *call, struct listing *listing) {
    qsort(listing->found, listing->count, sizeof(void *), by_pid);
    json_t *data = json_array();
    for (size_t i = 0; i < MIN(listing->count, (size_t)listing->limit); i++)
        (void)json_array_append(data, listing->found[i]);
    char cursor[24] = "";
    if (listing->count > (size_t)listing->limit)
        FORMAT(cursor, "%jd", (intmax_t)json_member_int(listing->found[listing->limit - 1], "pid"));
    call_answer(call, 200, page_json(data, cursor));
}

static void on_listed(struct call *call, const Berth__Guest__Response *response) {
    struct listing *listing = call->state;
    listing->size += protobuf_c_message_get_packed_size(&response->base);
    if (response->kind_case == BERTH__GUEST__RESPONSE__KIND_DONE)
        answer_listing(call, listing);
    else if (response->kind_case != BERTH__GUEST__RESPONSE__KIND_PROCESS || ++listing->seen > LISTED_MAX ||
             listing->size > 6 * MIB)
        guest_misbehaved(call);
    else if (response->process->pid > listing->after)
        listing->found[listing->count++] = process_json(call, response->process);
}

void serve_list_processes(struct call *call) {
    static const struct guest_handler HANDLER = {.response = on_listed};
    struct listing *listing = call_state(call, sizeof *listing, listing_done);
    struct error err;
    if (page_limit(call, &listing->limit, &err) < 0 || page_cursor(call, 0, &listing->after, &err) < 0)
        call_fail(call, &err);
    else
        guest_ask(call, &HANDLER, GUEST_REQUEST(LIST_PROCESSES, list_processes, PB_EMPTY));
}

static void on_process(struct call *call, const Berth__Guest__Response *response) {
    if (response->kind_case == BERTH__GUEST__RESPONSE__KIND_PROCESS)
        call_answer(call, 200, process_json(call, response->process));
    else
        guest_misbehaved(call);
}

void serve_get_process(struct call *call) {
    static const struct guest_handler HANDLER = {.response = on_process};
    Berth__Guest__ProcessRef process = BERTH__GUEST__PROCESS_REF__INIT;
    process.id = call->guest_id.text;
    guest_ask(call, &HANDLER, GUEST_REQUEST(GET_PROCESS, get_process, &process));
}

static void send_signal(struct call *call, bool kill_tree) {
    struct error err;
    struct fields fields = fields_open(call->body, kill_tree ? "" : "signal", &err);
    Berth__Guest__Signal signal = BERTH__GUEST__SIGNAL__INIT;
    signal.id = call->guest_id.text;
    signal.kill_tree = kill_tree;
    signal.number = kill_tree ? 0 : signal_read(&fields);
    if (err.code < 0)
        call_fail(call, &err);
    else
        guest_ask(call, &EXPECT_DONE, GUEST_REQUEST(SIGNAL, signal, &signal));
}

void serve_kill(struct call *call) {
    send_signal(call, true);
}

void serve_signal(struct call *call) {
    send_signal(call, false);
}

void serve_resize(struct call *call) {
    struct error err;
    struct fields fields = fields_open(call->body, "cols rows", &err);
    field_require(&fields, "cols");
    field_require(&fields, "rows");
    Berth__Guest__Terminal terminal = terminal_read(&fields);
    Berth__Guest__Resize resize = BERTH__GUEST__RESIZE__INIT;
    resize.id = call->guest_id.text;
    resize.terminal = &terminal;
    if (err.code < 0)
        call_fail(call, &err);
    else
        guest_ask(call, &EXPECT_DONE, GUEST_REQUEST(RESIZE, resize, &resize));
}

static void input_done(void *input) {
    bytes_done(&((struct input *)input)->data);
}

static void on_input_room(struct call *call) {
    input_send(call->state, call);
}

/* The answer waits until the command has read all but a buffer's worth, for as long as the client does. */
void serve_input(struct call *call) {
    static const struct guest_handler HANDLER = {.response = guest_answer_ok, .writable = on_input_room};
    struct error err;
    struct fields fields = fields_open(call->body, "data_base64 close offset", &err);
    struct input *input = call_state(call, sizeof *input, input_done);
    *input = (struct input){.data = field_bytes(&fields, "data_base64", true),
                            .close = field_bool(&fields, "close", false),
                            .positioned = field(&fields, "offset"),
                            .offset = field_int(&fields, "offset", 0, INT64_C(1) << 53, 0)};
    if (err.code < 0) {
        call_fail(call, &err);
        return;
    }
    json_decref(TAKE(call->body));
    Berth__Guest__Input first = input_next(input, call);
    guest_open(call, &HANDLER, GUEST_REQUEST(INPUT, input, &first));
    on_input_room(call);
}
