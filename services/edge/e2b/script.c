#include "script.h"

#include <semaphore.h>

#include "api.h"
#include "base/workers.h"
#include "routes.h"

enum {
    THREADS_MAX = 256,
    WAITING_MAX = 4096,
    WAIT_S = 600
};

struct run {
    struct script script; /* first, so that one converts to the other */
    script_fn *work;
    unsigned step_count;

    /* The step that the loop has while the thread waits. */
    sem_t ended;
    const char *method, *path;
    json_t *body, *answer;
    void (*query)(struct db *db, const struct call *call, void *ctx);
    void *ctx;
    struct error failure;
};

/* ---- The loop's side ---- */

static void on_step_failed(struct call *step, const struct error *err) {
    ((struct run *)step->maker)->failure = *err;
    call_end(step);
}

static void on_step_ended(struct call *step) {
    struct run *run = step->maker;
    if (!run->failure.code && !(run->answer = TAKE(step->result)))
        error_set(&run->failure, ERR_INTERNAL, "%s %.200s gave no answer", run->method, run->path);
    (void)sem_post(&run->ended);
}

/* A retry with the same Idempotency-Key has the same seed, and so reaches the same operations. */
static struct id seed_of_step(const struct run *run) {
    AUTO_FREE char *text =
        xasprintf("%s %s %s %u", run->script.call->seed.text, run->method, run->path, run->step_count);
    struct id seed;
    FORMAT(seed.text, "%.32s", sha256_to_hex(sha256(text, strlen(text))).text);
    return seed;
}

/* A create that has waited for a thread until its client left would make a sandbox that nobody knows of. */
static bool abandon(struct run *run) {
    const struct call *call = run->script.call;
    if (run->step_count > 1 || *call->sandbox_id.text || !streq(call->route->method, "POST") ||
        !http_client_gone(call->http))
        return false;
    json_decref(TAKE(run->body));
    error_set(&run->failure, ERR_SERVICE_UNAVAILABLE, "the client has gone");
    (void)sem_post(&run->ended);
    return true;
}

static void start_step(void *arg) {
    struct run *run = arg;
    if (abandon(run))
        return;
    const struct call *call = run->script.call;
    struct http_request *http = http_request_local(run->method, run->path);
    http->headers[http->header_count++] = (struct http_header){
        xstrdup("Prefer"), xasprintf("wait=%jd", (intmax_t)(run->script.wait_s ?: WAIT_S))};
    struct call *step = call_new(http);
    step->credential = xstrdup(call->credential);
    step->request_id = call->request_id;
    step->organization_id = call->organization_id;
    step->project_id = call->project_id;
    step->key_id = call->key_id;
    step->role = call->role;
    step->counted = true;
    step->seed = *run->script.seed.text ? run->script.seed : seed_of_step(run);
    step->body = TAKE(run->body) ?: json_object();
    step->fail = on_step_failed;
    step->on_end = on_step_ended;
    step->maker = run;
    /* The one route that reads its own body. */
    if (strstr(run->path, ":build")) {
        AUTO_FREE char *text = json_line(step->body);
        (void)evbuffer_add(http->body, text, strlen(text));
    }
    api_serve_local(step);
}

char *e2b_to_store(const struct call *call) {
    const struct script *script = call->maker;
    return script && script->settings ? json_line(script->settings) : xstrdup("");
}

static void query_in_thread(struct db *db, void *arg) {
    const struct run *run = arg;
    run->query(db, run->script.call, run->ctx);
}

static void on_queried(void *arg, const struct error *err) {
    struct run *run = arg;
    if (err)
        error_set(&run->failure, err->code, "the database %s",
                  err->code == -EAGAIN ? "is not available" : "failed");
    (void)sem_post(&run->ended);
}

static void start_query(void *run) {
    if (!abandon(run))
        db_run(query_in_thread, on_queried, run);
}

/* ---- The thread's side ---- */

/* Every step has a deadline of its own. */
static int take_step(struct run *run, task_fn *start, struct error *err) {
    run->failure.code = 0;
    run->step_count++;
    loop_post(start, run);
    while (sem_wait(&run->ended) < 0)
        continue;
    return run->failure.code ? (*err = run->failure).code : 0;
}

int native(struct script *script, const char *method, const char *path, json_t *body, json_t **answer,
           struct error *err) {
    struct run *run = (struct run *)script;
    run->method = method;
    run->path = path;
    run->body = body;
    int r = take_step(run, start_step, err);
    *script = (struct script){script->call};
    AUTO_JSON json_t *got = TAKE(run->answer);
    if (answer)
        json_decref(TAKE_AS(*answer, TAKE(got)));
    return r;
}

int native_operate(struct script *script, const char *method, const char *path, json_t *body, json_t **answer,
                   struct error *err) {
    AUTO_JSON json_t *own = NULL;
    answer = answer ?: &own;
    return native(script, method, path, body, answer, err) ?: operation_outcome(*answer, err);
}

int operation_outcome(const json_t *answer, struct error *err) {
    const json_t *operation = json_object_get(answer, "operation");
    if (streq(json_member_text(operation, "state"), "succeeded"))
        return 0;
    if (!*json_member_text(operation, "terminal_error"))
        return error_set(err, ERR_OPERATION_FAILED, "the operation %s is %s",
                         json_member_text(operation, "id"), json_member_text(operation, "state"));
    return error_of_code(err, json_member_text(operation, "terminal_error_code"),
                         json_member_text(operation, "terminal_error"));
}

json_t *operation_result(const json_t *answer) {
    return json_object_get(json_object_get(answer, "operation"), "result");
}

int script_query(struct script *script, void (*work)(struct db *db, const struct call *call, void *ctx),
                 void *ctx, struct error *err) {
    struct run *run = (struct run *)script;
    run->query = work;
    run->ctx = ctx;
    return take_step(run, start_query, err);
}

static int work(void *arg, struct error *err) {
    struct run *run = arg;
    return run->work(&run->script, err);
}

static void on_finished(void *arg, const struct error *err) {
    AUTO_FREE struct run *run = arg;
    struct call *call = run->script.call;
    (void)sem_destroy(&run->ended);
    if (err)
        call_fail(call, err);
    else
        call_answer(call, call->status ?: 204, TAKE(call->result) ?: json_object());
}

void script_run(struct call *call, script_fn *script) {
    static struct workers *threads;
    threads = threads ?: workers_new(THREADS_MAX, WAITING_MAX);
    struct run *run = NEW(struct run);
    *run = (struct run){{call}, script};
    (void)sem_init(&run->ended, 0, 0);
    workers_run(threads, work, on_finished, run);
}

void field_unsupported(const struct fields *fields, const char *key, const char *feature) {
    const json_t *value = field(fields, key);
    bool empty = !value || json_is_false(value) || (json_is_array(value) && !json_array_size(value));
    if (!empty && fields->err->code == 0)
        error_set(fields->err, ERR_UNSUPPORTED, "Berth does not support %s (%s%s)", feature, fields->prefix,
                  key);
}
