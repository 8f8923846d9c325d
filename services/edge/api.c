#include "api.h"

#include "auth.h"
#include "base/clock.h"
#include "e2b/admit.h"
#include "e2b/rpc.h"
#include "idempotency.h"
#include "place.h"
#include "routes.h"

enum {
    BODY_MAX = 1 << 20,
    LARGE_BODY_MAX = 24 << 20,
    JSON_MARKS_MAX = 50000,
    /* The bodies of all calls. A small one is always taken, so that large ones cannot stop the API. */
    BODIES_MAX = 512 << 20,
    SMALL_BODY_MAX = 64 << 10,
    /* A body has so long, and a millisecond more for so many bytes that have come. */
    BODY_MS = 60000,
    BODY_BYTES_PER_MS = 4,
};

static void proceed(struct call *call) {
    if (call->result) {
        idempotency_replay(call);
    } else if (call->route->flags & ROUTE_GUEST) {
        place_await(call, call->route->handler);
    } else if (call->route->flags & ROUTE_UNDELETED &&
               (call->sandbox.state == STATE(DELETING) || call->sandbox.state == STATE(DELETED))) {
        call_failf(call, ERR_NOT_FOUND, "the sandbox %s was deleted", call->sandbox_id.text);
    } else {
        call->route->handler(call);
    }
}

/* ---- The body ---- */

static void check_idempotency(struct call *call) {
    if (call_mutates(call) && !(call->route->flags & (ROUTE_WRITES | ROUTE_ENVD)) &&
        http_header(call->http, "Idempotency-Key"))
        call_db(call, idempotency_claim, proceed);
    else
        proceed(call);
}

static int parse_body(struct call *call, struct error *err) {
    AUTO_BUFFER struct evbuffer *body = checked(evbuffer_new());
    (void)evbuffer_add_buffer(body, call->http->body);
    if (call->route->flags & ROUTE_FRAMED && rpc_unframe(body, err) < 0)
        return err->code;
    size_t size = evbuffer_get_length(body);
    const char *text = size ? checked(evbuffer_pullup(body, -1)) : "";
    if (size > JSON_MARKS_MAX && json_count_marks(text, size) > JSON_MARKS_MAX)
        return error_set(err, ERR_INVALID_REQUEST, "the body has more than %d JSON values", JSON_MARKS_MAX);
    int r = json_read_object((struct bytes){(uint8_t *)text, size}, &call->body, err);
    if (call->route->flags & ROUTE_SECRET) {
        explicit_bzero((char *)text, size);
        /* jansson quotes the text near a fault. */
        if (r < 0 && strstr(err->message, " near '"))
            *strstr(err->message, " near '") = '\0';
    }
    return r < 0 ? error_set(err, ERR_INVALID_REQUEST, "the body is %s", err->message) : 0;
}

static size_t body_limit(const struct call *call) {
    return call->route->flags & ROUTE_LARGE_BODY ? LARGE_BODY_MAX : BODY_MAX;
}

static void on_body(void *arg) {
    struct call *call = arg;
    struct http_request *http = call->http;
    const int64_t *began_at = call->state;
    size_t size = evbuffer_get_length(http->body);

    struct error err;
    if (MAX((int64_t)size, http->content_length) > (int64_t)body_limit(call)) {
        error_set(&err, ERR_INVALID_REQUEST, "the body is too large: the limit is %zu bytes",
                  body_limit(call));
        call_fail_as(call, 413, &err);
    } else if (call_count_body(call, size) > BODIES_MAX && size > SMALL_BODY_MAX) {
        call_failf(call, ERR_SERVICE_UNAVAILABLE, "too many large bodies are arriving at once");
    } else if (!http->body_complete && http_client_gone(http)) {
        call_end(call);
    } else if (!http->body_complete &&
               clock_monotonic_ms() - *began_at > BODY_MS + (int64_t)size / BODY_BYTES_PER_MS) {
        call_fail_as(call, 408, &(struct error){ERR_INVALID_REQUEST, "the body is arriving too slowly"});
    } else if (!http->body_complete) {
        if (!http->on_body)
            http_read_more(http);
        http->on_body = http->on_gone = on_body;
    } else if (parse_body(call, &err) < 0) {
        call_fail(call, &err);
    } else {
        http->on_body = http->on_gone = NULL;
        call_drop_state(call);
        check_idempotency(call);
    }
}

static void on_authenticated(struct call *call) {
    if (call->route->flags & ROUTE_RAW_BODY) {
        check_idempotency(call);
        return;
    }
    int64_t *began_at = call_state(call, sizeof *began_at, NULL);
    *began_at = clock_monotonic_ms();
    call->http->body_room = body_limit(call) + 1;
    on_body(call);
}

static void serve(struct call *call) {
    struct http_request *http = call->http;
    struct error err;
    int r = route_find(call, &err);
    if (r == -EOPNOTSUPP) {
        err.code = ERR_INVALID_REQUEST;
        call_fail_as(call, 405, &err);
    } else if (r < 0 ||
               (!(call->route->flags & ROUTE_PORT) && query_parse(http->query, &call->query, &err) < 0)) {
        call_fail(call, &err);
    } else if (call->route->flags & ROUTE_ENVD) {
        envd_admit(call, on_authenticated);
    } else if (call->route->flags & ROUTE_PUBLIC ||
               (!auth_read_credential(call) && call->route->flags & ROUTE_LATE_TOKEN)) {
        call->route->handler(call);
    } else {
        auth_admit(call, on_authenticated);
    }
}

void api_serve(struct http_request *http) {
    serve(call_new(http));
}

void api_serve_builder(struct http_request *http) {
    struct call *call = call_new(http);
    call->counted = true;
    serve(call);
}

void api_serve_local(struct call *call) {
    struct error err;
    if (route_find(call, &err) < 0 || query_parse(call->http->query, &call->query, &err) < 0)
        call_fail(call, &err);
    else if (*call->sandbox_id.text)
        auth_admit(call, proceed);
    else
        proceed(call);
}

void api_refuse(struct http_request *http, int status, const char *why) {
    struct error err;
    error_set(&err, status == 503 ? ERR_SERVICE_UNAVAILABLE : ERR_INVALID_REQUEST, "%s", why);
    call_fail_as(call_new(http), status, &err);
}
