#include "session.h"

#include "crypto/crypto.h"
#include "guest.h"
#include "process_json.h"
#include "routes.h"
#include "sse.h"

/* Takes `fields` over. */
static void session_emit(struct call *call, const char *type, json_t *fields) {
    AUTO_FREE char *text = event_text(type, fields);
    ((struct session *)call->state)->emit(call, type, NULL, text, strlen(text));
}

void session_emit_error(struct call *call, const struct error *err) {
    session_emit(call, "error", error_json(err));
}

void session_close(struct call *call, const char *reason) {
    session_emit(call, "closed", json_pack("{ss}", "reason", reason));
    ((struct session *)call->state)->close(call);
}

/* By hand, since base64 needs no escaping and this is the bulk of all traffic. */
static void emit_output(struct call *call, const Berth__Guest__Output *output) {
    const char *type = output->stderr ? "stderr" : "stdout";
    char id[24], head[96];
    FORMAT(id, "%ju", (uintmax_t)output->end_offset);
    FORMAT(head, "{\"type\":\"%s\",\"seq\":%s,\"data_base64\":\"", type, id);
    size_t size = strlen(head) + BASE64_SIZE(output->data.len);
    AUTO_FREE char *text = checked(malloc(size + sizeof "\"}"));
    base64_encode_to(output->data.data, output->data.len, stpcpy(text, head));
    memcpy(text + size, "\"}", sizeof "\"}");
    ((struct session *)call->state)->emit(call, type, id, text, size + 2);
}

static void on_response(struct call *call, const Berth__Guest__Response *response) {
    struct session *session = call->state;
    const char *id = call->process_id.text;
    struct error err;
    if (session->attached == (response->kind_case == BERTH__GUEST__RESPONSE__KIND_PROCESS)) {
        guest_misbehaved(call);
        return;
    }
    switch (response->kind_case) {
    case BERTH__GUEST__RESPONSE__KIND_PROCESS:
        session->attached = call->listens = true;
        watch_stop(&call->timer);
        session_emit(
            call, "attached",
            json_pack("{ss ss ss}", "session_id", id, "process_id", id, "sandbox_id", call->sandbox_id.text));
        session_emit(call, "process_started",
                     json_pack("{ss sI}", "process_id", id, "pid", (json_int_t)response->process->pid));
        break;
    case BERTH__GUEST__RESPONSE__KIND_OUTPUT:
        emit_output(call, response->output);
        break;
    case BERTH__GUEST__RESPONSE__KIND_GAP:
        session->lost_output = true;
        session_emit(call, "resync_required",
                     json_pack("{ss sI}", "reason", "output_no_longer_kept", "lost_bytes",
                               (json_int_t)response->gap->lost_bytes));
        break;
    case BERTH__GUEST__RESPONSE__KIND_NOTICE:
        error_from_wire(&err, response->notice);
        session_emit_error(call, &err);
        break;
    case BERTH__GUEST__RESPONSE__KIND_EXITED:
        session_emit(call, "process_exited",
                     json_pack("{ss sI ss sb}", "process_id", id, "exit_code",
                               (json_int_t)response->exited->exit_code, "status",
                               STATUS_NAME(response->exited->status), "output_truncated",
                               session->lost_output || response->exited->output_cut));
        session_close(call, "process_exited");
        return;
    default:
        guest_misbehaved(call);
        return;
    }
    stream_hold(call->stream, session->is_full(call));
}

static void on_writable(struct call *call) {
    struct session *session = call->state;
    if (session->writable)
        session->writable(call);
}

static void on_failed(struct call *call, const struct error *err) {
    if (call->http && !call->http->responding) {
        call_fail(call, err);
        return;
    }
    session_emit_error(call, err);
    session_close(call, "error");
}

void session_attach(struct call *call, uint64_t offset) {
    static const struct guest_handler HANDLER = {on_response, on_writable, on_failed};
    Berth__Guest__Attach attach = BERTH__GUEST__ATTACH__INIT;
    attach.id = call->guest_id.text;
    attach.offset = offset;
    guest_ask(call, &HANDLER, GUEST_REQUEST(ATTACH, attach, &attach));
}

int session_resume_point(const struct call *call, uint64_t *offset, struct error *err) {
    const char *text = http_header(call->http, "Last-Event-ID") ?: query_get(&call->query, "last_event_id") ?: "";
    int64_t number = 0;
    if (*text && !text_to_int(text, 0, INT64_MAX, &number))
        return error_set(err, ERR_INVALID_REQUEST, "Last-Event-ID is not the id of an event");
    *offset = number;
    return 0;
}

void serve_session_events(struct call *call) {
    struct session *session = call_state(call, sizeof *session, NULL);
    *session = (struct session){.emit = sse_emit, .is_full = sse_is_full, .close = call_end_response};
    uint64_t offset = 0;
    struct error err;
    if (session_resume_point(call, &offset, &err) < 0)
        call_fail(call, &err);
    else
        session_attach(call, offset);
}
