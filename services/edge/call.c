#include "call.h"

#include <stdarg.h>

#include "base/clock.h"
#include "base/log.h"
#include "idempotency.h"
#include "model/policy.h"
#include "mutations.h"
#include "place.h"
#include "routes.h"
#include "service/metrics.h"
#include "stream/stream.h"

static size_t bodies_size;

static const struct {
    int status;
    bool retryable;
} CODES[] = {
    [BERTH__CODE__CODE_INTERNAL] = {500, false},
    [BERTH__CODE__CODE_INVALID_REQUEST] = {400, false},
    [BERTH__CODE__CODE_UNAUTHORIZED] = {401, false},
    [BERTH__CODE__CODE_FORBIDDEN] = {403, false},
    [BERTH__CODE__CODE_NOT_FOUND] = {404, false},
    [BERTH__CODE__CODE_CONFLICT] = {409, false},
    [BERTH__CODE__CODE_FAILED_PRECONDITION] = {409, false},
    [BERTH__CODE__CODE_CAPACITY_UNAVAILABLE] = {503, true},
    [BERTH__CODE__CODE_RATE_LIMITED] = {429, true},
    [BERTH__CODE__CODE_QUOTA_EXCEEDED] = {403, false},
    [BERTH__CODE__CODE_IDEMPOTENCY_CONFLICT] = {409, false},
    [BERTH__CODE__CODE_OPERATION_FAILED] = {500, false},
    [BERTH__CODE__CODE_SERVICE_UNAVAILABLE] = {503, true},
};

struct whereabouts whereabouts_from_row(struct row row) {
    AUTO_PB Berth__Policy *policy = row_message(row, "policy", &berth__policy__descriptor);
    struct whereabouts at = {state_from_name(row_text(row, "state")),
                             id_from(row_text(row, "node_id")),
                             row_int(row, "generation"),
                             row_int(row, "epoch"),
                             row_int(row, "version"),
                             policy_over(policy, NULL).auto_wake == TOGGLE(ON)};
    FORMAT(at.failure, "%s", row_text(row, "failure_message"));
    return at;
}

struct call *call_new(struct http_request *http) {
    struct call *call = NEW(struct call);
    *call = (struct call){
        .http = http, .request_id = id_new("req_"), .seed = id_new(""), .began_at = clock_now()};
    http->ctx = call;
    http_add_header(http, "X-Request-Id", "%s", call->request_id.text);
    return call;
}

bool call_is_passive(const struct call *call) {
    return call->route->flags & ROUTE_PASSIVE || call->role == ROLE_READ_ONLY;
}

bool call_mutates(const struct call *call) {
    const struct route *route = call->route;
    return route->flags & ROUTE_WRITES ||
           (!streq(route->method, "GET") && !streq(route->method, "*") && !(route->flags & ROUTE_READS));
}

size_t call_count_body(struct call *call, size_t size) {
    return bodies_size += size - TAKE_AS(call->body_size, size);
}

void call_drop_state(struct call *call) {
    if (call->state_done)
        TAKE(call->state_done)(call->state);
    free(TAKE(call->state));
}

void *call_state(struct call *call, size_t size, task_fn *done) {
    call_drop_state(call);
    call->state_done = done;
    return call->state = xcalloc(1, size);
}

/* After this nothing calls back. */
static void quiesce(struct call *call) {
    watch_stop(&call->timer);
    watch_stop(&call->gone);
    waiter_stop(&call->waiter);
    stream_close(TAKE(call->stream));
    place_leave(call);
    call_drop_state(call);
    if (call->http)
        call->http->on_body = call->http->on_drained = call->http->on_gone = NULL;
}

static void observe(const struct call *call) {
    char route[96] = "none";
    int64_t took = clock_now() - call->began_at;
    if (call->route)
        FORMAT(route, "%s %s", call->route->method, call->route->pattern);
    metric_add(METRIC_REQUESTS, LABELS("route", route, "result", RESULT_NAME(call->failure)), 1);
    metric_observe(METRIC_REQUEST_TIME, LABELS("route", route), took);
    log_request(call->mutation ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG, call->request_id.text,
                "%s%s%s: %s, in %jd ms", route, *call->sandbox_id.text ? " of " : "", call->sandbox_id.text,
                RESULT_NAME(call->failure), (intmax_t)(took / 1000));
}

void call_end(void *arg) {
    struct call *call = arg;
    quiesce(call);
    mutation_end(call);
    if (!call->maker)
        observe(call);
    if (call->on_end)
        call->on_end(call);
    if (call->http)
        http_abort(call->http);
    query_done(&call->query);
    free(call->credential);
    sha256_stream_free(call->upload_hash);
    bodies_size -= call->body_size;
    json_decref(call->body);
    json_decref(call->result);
    json_decref(call->placeholders);
    json_decref(call->e2b);
    strings_done(&call->parts);
    free(call);
}

void call_end_response(struct call *call) {
    http_end(TAKE(call->http));
    call_end(call);
}

struct db_step {
    struct call *call;
    call_db_fn *work;
    call_fn *next;
    struct error refusal;
};

static void work_in_thread(struct db *db, void *arg) {
    struct db_step *step = arg;
    struct error err;
    if (step->work(db, step->call, &err) < 0)
        step->refusal = err;
}

static void on_db_done(void *arg, const struct error *err) {
    AUTO_FREE struct db_step *step = arg;
    /* What the database says of itself is for the operator. */
    if (err)
        log_request(LOG_LEVEL_WARNING, step->call->request_id.text, "%s", err->message);
    if (err)
        call_failf(step->call, err->code, "the database %s",
                   err->code == -EAGAIN ? "is not available" : "failed");
    else if (step->refusal.code < 0)
        call_fail(step->call, &step->refusal);
    else
        step->next(step->call);
}

void call_db(struct call *call, call_db_fn *work, call_fn *next) {
    db_run(work_in_thread, on_db_done, xmemdup(&(struct db_step){call, work, next}, sizeof(struct db_step)));
}

struct answer {
    struct call *call;
    char *text;
};

static void remember_in_thread(struct db *db, void *arg) {
    const struct answer *answer = arg;
    idempotency_remember(db, answer->call, answer->text);
}

/* Sent even if it could not be remembered: a retry then reaches the same operation through the seed. */
static void send_answer(void *arg, const struct error *err) {
    AUTO_FREE struct answer *answer = arg;
    struct call *call = answer->call;
    http_respond(TAKE(call->http), call->status, "application/json", answer->text, strlen(answer->text));
    free(answer->text);
    call_end(call);
}

void call_answer(struct call *call, int status, json_t *body) {
    quiesce(call);
    call->status = status;
    if (call->on_end) {
        json_decref(TAKE_AS(call->result, body));
        call_end(call);
        return;
    }
    AUTO_FREE char *text = json_line(body);
    json_decref(body);
    if (http_unsent_size() > OUTPUT_HELD_MAX && strlen(text) > MIB) {
        call_failf(call, ERR_SERVICE_UNAVAILABLE, "too many large answers are waiting to be read");
        return;
    }
    struct answer *answer = NEW(struct answer);
    *answer = (struct answer){call, TAKE(text)};
    /* An answer that invites a retry is not final. A failed upload may not have been read to its end. */
    if (call->idempotency_key && status < (call->upload_hash ? 300 : 500) && status != 429)
        db_run(remember_in_thread, send_answer, answer);
    else
        send_answer(answer, NULL);
}

void call_answer_result(struct call *call) {
    call_answer(call, call->status ?: 200, TAKE(call->result));
}

void call_answer_ok(struct call *call) {
    call_answer(call, 200, json_pack("{sb}", "ok", true));
}

json_t *error_json(const struct error *err) {
    Berth__Code code = wire_code(err->code);
    return json_pack("{ss so sb}", "code", CODE_NAME(code), "message", json_text(err->message), "retryable",
                     CODES[code].retryable);
}

/* Every rate limit of Berth's own has room again within a second. */
static void advise_retry(struct call *call) {
    if (call->http && !call->http->responding)
        http_add_header(call->http, "Retry-After", "%jd", (intmax_t)MAX(call->retry_after_s, 1));
}

void call_fail_as(struct call *call, int status, const struct error *err) {
    call->failure = err->code;
    if (status == 429 || status == 503)
        advise_retry(call);
    if (status == 500)
        log_request(LOG_LEVEL_WARNING, call->request_id.text, "%s", err->message);
    if (call->fail) {
        call->status = status;
        call->fail(call, err);
        return;
    }
    if (call->http->responding) {
        call_end(call);
        return;
    }
    if (status == 401)
        http_add_header(call->http, "WWW-Authenticate", "Bearer");
    json_t *body = error_json(err);
    (void)json_object_update_new(body, json_pack("{ss s[]}", "request_id", call->request_id.text, "details"));
    call_answer(call, status, body);
}

int error_status(const struct error *err) {
    return err->code == ERR_UNSUPPORTED ? 501 : CODES[wire_code(err->code)].status;
}

void call_fail(struct call *call, const struct error *err) {
    call_fail_as(call, error_status(err), err);
}

void call_failf(struct call *call, int code, const char *format, ...) {
    struct error err = {.code = code};
    va_list args;
    va_start(args, format);
    (void)vsnprintf(err.message, sizeof err.message, format, args);
    va_end(args);
    call_fail(call, &err);
}
