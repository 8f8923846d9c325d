#include "rpc.h"

#include "base/clock.h"
#include "guest.h"
#include "routes.h"

enum {
    FLAG_LAST = 2,
    KEEPALIVE_S = 50
};

int rpc_peek(struct evbuffer *in, size_t *size, struct error *err) {
    uint8_t head[RPC_HEAD];
    if (evbuffer_copyout(in, head, sizeof head) < RPC_HEAD)
        return 0;
    if (head[0] != 0)
        return error_set(err, ERR_INVALID_REQUEST,
                         "the body must be frames of the Connect protocol, without compression");
    *size = (size_t)head[1] << 24 | (size_t)head[2] << 16 | (size_t)head[3] << 8 | head[4];
    return 1;
}

int rpc_unframe(struct evbuffer *body, struct error *err) {
    size_t size = 0;
    if (rpc_peek(body, &size, err) < 0)
        return err->code;
    if (evbuffer_get_length(body) != RPC_HEAD + size)
        return error_set(err, ERR_INVALID_REQUEST, "the body must be one whole frame");
    return evbuffer_drain(body, RPC_HEAD);
}

int rpc_user(const struct call *call, struct id *out, struct error *err) {
    const char *header = http_header(call->http, "Authorization") ?: "";
    const char *encoded = strncasecmp(header, "Basic ", 6) == 0 ? header + 6 : "";
    AUTO_BYTES struct bytes decoded = {0};
    if (!base64_decode(encoded, strlen(encoded), &decoded))
        return error_set(err, ERR_UNAUTHORIZED, "the Authorization header is not base64");
    AUTO_FREE char *login = xmemdup(decoded.data ?: (uint8_t *)"", decoded.size);
    *strchrnul(login, ':') = '\0';
    const char *user = call->route->flags & ROUTE_SIGNED ? query_get(&call->query, "username") ?: "" : login;
    if (strlen(user) >= sizeof out->text || !utf8_valid(user, strlen(user)))
        return error_set(err, ERR_UNAUTHORIZED, "a user's name must be at most %zu bytes of UTF-8",
                         sizeof out->text - 1);
    *out = id_from(user);
    return 0;
}

static int64_t header_number(const struct call *call, const char *name, int64_t max, int64_t fallback) {
    int64_t number;
    return text_to_int(http_header(call->http, name) ?: "", 1, max, &number) ? number : fallback;
}

int64_t rpc_timeout_ms(const struct call *call) {
    return header_number(call, "Connect-Timeout-Ms", 3660 * DAY_MS, 0);
}

static void on_deadline(void *call) {
    rpc_fail(call, &(struct error){-ETIMEDOUT, "the call's time is over"});
}

static void stream_done(void *arg) {
    struct rpc_stream *stream = arg;
    watch_stop(&stream->deadline);
    if (stream->done)
        stream->done(stream);
}

void *rpc_stream_state(struct call *call, size_t size, task_fn *done, const char *keepalive) {
    struct rpc_stream *stream = call_state(call, size, stream_done);
    *stream = (struct rpc_stream){.keepalive = keepalive, .done = done};
    if (rpc_timeout_ms(call))
        watch_after(&stream->deadline, rpc_timeout_ms(call), on_deadline, call);
    return stream;
}

static void write_frame(struct call *call, uint8_t flags, const char *json, size_t size) {
    if (!call->http->responding) {
        http_add_header(call->http, "X-Accel-Buffering", "no");
        http_begin(call->http, 200, "application/connect+json", -1);
    }
    uint8_t head[RPC_HEAD] = {flags, size >> 24, size >> 16, size >> 8, size};
    struct iovec parts[] = {{head, sizeof head}, {(char *)json, size}};
    http_write_parts(call->http, parts, COUNT(parts));
}

static void keep_alive(void *arg) {
    struct call *call = arg;
    const char *message = ((struct rpc_stream *)call->state)->keepalive;
    if (!http_output_full(call->http))
        write_frame(call, 0, message, strlen(message));
}

void rpc_send_text(struct call *call, const char *json, size_t size) {
    if (!call->http->responding) {
        call->http->on_drained = guest_release;
        watch_every(&call->timer,
                    header_number(call, "Keepalive-Ping-Interval", KEEPALIVE_S, KEEPALIVE_S) * SECOND_MS,
                    keep_alive, call);
    }
    write_frame(call, 0, json, size);
    stream_hold(call->stream, http_output_full(call->http));
}

void rpc_send(struct call *call, json_t *message) {
    AUTO_JSON json_t *owned = message;
    AUTO_FREE char *text = json_line(owned);
    rpc_send_text(call, text, strlen(text));
}

void rpc_finish(struct call *call) {
    write_frame(call, FLAG_LAST, "{}", 2);
    call_end_response(call);
}

void rpc_fail(struct call *call, const struct error *err) {
    static const struct {
        int code, status;
        const char *name;
    } CODES[] = {{ERR_INVALID_REQUEST, 400, "invalid_argument"},
                 {ERR_FAILED_PRECONDITION, 400, "failed_precondition"},
                 {ERR_UNAUTHORIZED, 401, "unauthenticated"},
                 {ERR_FORBIDDEN, 403, "permission_denied"},
                 {ERR_NOT_FOUND, 404, "not_found"},
                 {ERR_CONFLICT, 409, "already_exists"},
                 {ERR_RATE_LIMITED, 429, "resource_exhausted"},
                 {ERR_CAPACITY_UNAVAILABLE, 429, "resource_exhausted"},
                 {ERR_SERVICE_UNAVAILABLE, 503, "unavailable"},
                 {-ETIMEDOUT, 504, "deadline_exceeded"},
                 {ERR_INTERNAL, 500, "internal"}};
    size_t at = 0;
    while (at < COUNT(CODES) - 1 && CODES[at].code != err->code)
        at++;
    json_t *error = json_pack("{ss so}", "code", CODES[at].name, "message", json_text(err->message));
    if (!(call->route->flags & ROUTE_FRAMED)) {
        call_answer(call, CODES[at].status, error);
        return;
    }
    AUTO_JSON json_t *last = json_pack("{so}", "error", error);
    AUTO_FREE char *text = json_line(last);
    write_frame(call, FLAG_LAST, text, strlen(text));
    call_end_response(call);
}
