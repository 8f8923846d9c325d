#include "attach.h"

#include "auth.h"
#include "guest.h"
#include "http/websocket.h"
#include "place.h"
#include "process_json.h"
#include "routes.h"
#include "session.h"
#include "upgraded.h"

enum {
    TOKEN_WAIT_MS = 10000,
    PING_MS = 15000,
    STRANGERS_MAX = 1024,
    STRANGER_MESSAGE_MAX = 4096
};

struct attach {
    struct session session;
    struct bufferevent *socket;
    struct ws_parser parser;
    struct input input;
    struct watch ping;
    uint64_t offset;
    /* A client that sent no credential with its handshake, until its first message has been checked. */
    bool is_stranger;
    enum ws_status status;
};

static size_t strangers;

static struct evbuffer *output(const struct call *call) {
    return bufferevent_get_output(((struct attach *)call->state)->socket);
}

static void attach_done(void *arg) {
    struct attach *attach = arg;
    strangers -= attach->is_stranger;
    watch_stop(&attach->ping);
    socket_close_gently(attach->socket);
    ws_parser_done(&attach->parser);
    bytes_done(&attach->input.data);
}

static void emit(struct call *call, const char *type, const char *id, const char *json, size_t size) {
    ws_write(output(call), WS_TEXT, json, size);
}

static bool is_full(struct call *call) {
    return evbuffer_get_length(output(call)) >= HTTP_BUFFER_FULL;
}

static void close_socket(struct call *call) {
    ws_write_close(output(call), ((struct attach *)call->state)->status);
    call_end(call);
}

static void fail(struct call *call, const struct error *err) {
    session_emit_error(call, err);
    session_close(call, "error");
}

/* ---- The client's messages ---- */

static void take_input(struct call *call, const struct fields *fields) {
    struct attach *attach = call->state;
    bytes_done(&attach->input.data);
    attach->input = (struct input){.data = field_bytes(fields, "data_base64", true)};
    attach->input.finished = fields->err->code < 0;
}

static void take_close_stdin(struct call *call, const struct fields *fields) {
    take_input(call, fields);
    ((struct attach *)call->state)->input.close = true;
}

static void take_resize(struct call *call, const struct fields *fields) {
    Berth__Guest__Terminal terminal = terminal_read(fields);
    Berth__Guest__Resize resize = BERTH__GUEST__RESIZE__INIT;
    resize.terminal = &terminal;
    if (fields->err->code == 0)
        guest_send(call, GUEST_REQUEST(RESIZE, resize, &resize));
}

static void take_signal(struct call *call, const struct fields *fields) {
    Berth__Guest__Signal signal = BERTH__GUEST__SIGNAL__INIT;
    signal.number = signal_read(fields);
    if (fields->err->code == 0)
        guest_send(call, GUEST_REQUEST(SIGNAL, signal, &signal));
}

static const struct {
    const char *type, *fields;
    void (*take)(struct call *call, const struct fields *fields);
} MESSAGES[] = {
    {"input", "type seq data_base64", take_input},
    {"close_stdin", "type seq", take_close_stdin},
    {"resize", "type seq cols rows", take_resize},
    {"signal", "type seq signal", take_signal},
    {"heartbeat", "type seq"},
    {"attach", "type seq token"},
};

/* A bad message gets an error, and the session goes on. */
static void take_message(struct call *call, const json_t *message) {
    struct error err = {ERR_INVALID_REQUEST, "a message must be a JSON object with a known type"};
    for (size_t i = 0; i < COUNT(MESSAGES); i++) {
        if (!streq(json_member_text(message, "type"), MESSAGES[i].type))
            continue;
        struct fields fields = fields_open(message, MESSAGES[i].fields, &err);
        if (MESSAGES[i].take)
            MESSAGES[i].take(call, &fields);
    }
    if (err.code < 0)
        session_emit_error(call, &err);
}

static void follow(struct call *call);

static void on_admitted(struct call *call) {
    place_await(call, follow);
}

static void take_token(struct call *call, const json_t *message) {
    struct attach *attach = call->state;
    if (!streq(json_member_text(message, "type"), "attach")) {
        call_failf(call, ERR_UNAUTHORIZED,
                   "the first message must be {\"type\": \"attach\", \"token\": ...}");
        return;
    }
    /* Nothing may end the call while a worker has it. */
    watch_stop(&call->timer);
    bufferevent_setcb(attach->socket, NULL, NULL, NULL, NULL);
    (void)bufferevent_disable(attach->socket, EV_READ);
    call->credential = xstrdup(json_member_text(message, "token"));
    auth_admit(call, on_admitted);
}

/* False if the call has ended, or gone to a worker. */
static bool take_frame(struct call *call, enum ws_opcode opcode, struct bytes payload) {
    struct attach *attach = call->state;
    if (opcode == WS_PING && !attach->is_stranger)
        ws_write(output(call), WS_PONG, payload.data, payload.size);
    if (opcode == WS_PING || opcode == WS_PONG)
        return true;
    if (opcode == WS_CLOSE) {
        close_socket(call);
        return false;
    }
    /* No message nests, so one with many values is refused before it is built. */
    bool plausible = json_count_marks((const char *)payload.data, payload.size) < 64;
    AUTO_JSON json_t *message =
        plausible ? json_loadb((const char *)payload.data, payload.size, 0, NULL) : NULL;
    if (attach->is_stranger) {
        take_token(call, message);
        return false;
    }
    if (streq(json_member_text(message, "type"), "close")) {
        session_close(call, "client_closed");
        return false;
    }
    take_message(call, message);
    return true;
}

/* Reads only while both the guest and the client have room for what comes of it. */
static void pump(void *arg) {
    struct call *call = arg;
    struct attach *attach = call->state;
    struct evbuffer *input = bufferevent_get_input(attach->socket);
    for (;;) {
        if (call->stream)
            input_send(&attach->input, call);
        if (is_full(call) || (call->stream && !stream_writable(call->stream))) {
            (void)bufferevent_disable(attach->socket, EV_READ);
            return;
        }
        enum ws_opcode opcode;
        AUTO_BYTES struct bytes payload = {0};
        struct error err;
        int r = ws_read(&attach->parser, input, &opcode, &payload, &err);
        if (r < 0) {
            attach->status = attach->parser.status;
            fail(call, &err);
            return;
        }
        if (r == 0 && attach->is_stranger &&
            evbuffer_get_length(input) + attach->parser.fragments.size > STRANGER_MESSAGE_MAX) {
            call_failf(call, ERR_UNAUTHORIZED, "the first message is too large to be a token");
            return;
        }
        if (r == 0) {
            (void)bufferevent_enable(attach->socket, EV_READ);
            return;
        }
        if (!take_frame(call, opcode, payload))
            return;
    }
}

static void on_guest_room(struct call *call) {
    pump(call);
}

static void on_readable(struct bufferevent *socket, void *call) {
    pump(call);
}

static void on_drained(struct bufferevent *socket, void *call) {
    guest_release(call);
    pump(call);
}

static void on_socket_event(struct bufferevent *socket, short events, void *call) {
    call_end(call);
}

static void send_ping(void *call) {
    if (!is_full(call))
        ws_write(output(call), WS_PING, "", 0);
}

static void follow(struct call *call) {
    struct attach *attach = call->state;
    strangers -= TAKE_AS(attach->is_stranger, false);
    bufferevent_setcb(attach->socket, on_readable, on_drained, on_socket_event, call);
    watch_every(&attach->ping, PING_MS, send_ping, call);
    session_attach(call, attach->offset);
    pump(call);
}

static void on_no_token(void *call) {
    call_failf(call, ERR_UNAUTHORIZED, "no token came within %d seconds", TOKEN_WAIT_MS / 1000);
}

void serve_attach(struct call *call) {
    uint64_t offset = 0;
    struct error err = {ERR_SERVICE_UNAVAILABLE, "too many WebSockets have yet to send their token"};
    bool is_stranger = !*call->project_id.text;
    if ((is_stranger && strangers >= STRANGERS_MAX) || session_resume_point(call, &offset, &err) < 0 ||
        ws_accept(call->http, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    struct bufferevent *socket = socket_upgrade(TAKE(call->http), "websocket");
    if (!socket) {
        call_end(call);
        return;
    }
    struct attach *attach = call_state(call, sizeof *attach, attach_done);
    *attach = (struct attach){.session = {emit, is_full, close_socket, on_guest_room},
                              .socket = socket,
                              .input.finished = true,
                              .offset = offset,
                              .is_stranger = is_stranger,
                              .status = WS_NORMAL};
    strangers += is_stranger;
    call->fail = fail;

    if (!is_stranger) {
        follow(call);
        return;
    }
    bufferevent_setcb(socket, on_readable, on_drained, on_socket_event, call);
    watch_after(&call->timer, TOKEN_WAIT_MS, on_no_token, call);
    pump(call);
}
