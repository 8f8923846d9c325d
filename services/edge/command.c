#include "command.h"

#include <utlist.h>

#include "base/clock.h"
#include "bus/bus.h"
#include "crypto/crypto.h"
#include "db/operation.h"
#include "model/spec.h"
#include "service/voucher.h"
#include "stopping.h"
#include "subjects.h"

enum {
    ACCEPT_MS = 10000,
    /* For the answer to a command that was accepted at the last moment. */
    ACCEPT_GRACE_MS = 3000,
    /* The bus may lose the command or the answer, and the event that ends a wait. */
    REPEAT_MS = 1000,
    WAIT_MAX_S = 600,
    /* What the bus carries, less its headers. */
    COMMAND_MAX = 1000000,
};

struct submission {
    struct call *call;
    /* The command; none for a call that only asks after an operation. */
    struct bytes packed;
    int64_t accept_deadline, wait_deadline;
    bool waits, with_worker;
    call_fn *then;
    /* The latest that is known, once the command has been accepted. */
    Berth__Operation *operation, *looked_up;
    /* Among those that await the scheduler's answer. */
    struct submission *prev, *next;
};

static uint8_t scheduler_key[SEAL_KEY_SIZE];
static struct sha256 voucher_key;
static struct submission *unanswered;

static const char *reply_token(void) {
    return subject_tail(bus_inbox());
}

static struct id operation_id(const struct call *call) {
    struct id id;
    FORMAT(id.text, "op_%s", call->seed.text);
    return id;
}

void command_load_key(struct db *db) {
    AUTO_ROWS PGresult *rows = db_query(db, "SELECT public_key, voucher_key FROM scheduler_key");
    if (!row_copy_bytes(FIRST_ROW(rows), "public_key", scheduler_key, sizeof scheduler_key) ||
        !row_copy_bytes(FIRST_ROW(rows), "voucher_key", &voucher_key, sizeof voucher_key))
        db_fail(db, &(struct error){-EAGAIN, "waiting for a scheduler to start"});
}

int command_seal_env(const struct call *call, const Berth__Environment *env, struct bytes *sealed,
                     struct error *err) {
    AUTO(bytes_wipe) struct bytes plain = pb_pack(&env->base);
    return plain.size ? seal(scheduler_key, operation_id(call).text, plain, sealed, err) : 0;
}

json_t *operation_json(const Berth__Operation *operation) {
    const Berth__Error *error = operation->error;
    return json_pack(
        "{ss so so ss ss ss ss ss so so so? so so so so}", "id", operation->id, "phase",
        json_text_or_null(*operation->pull_id ? "pulling" : ""), "pull_id",
        json_text_or_null(operation->pull_id), "kind", operation->kind, "cause", operation->cause, "state",
        operation->state, "target_type",
        *operation->snapshot_id  ? "snapshot"
        : *operation->sandbox_id ? "sandbox"
                                 : "template",
        "target_id", *operation->snapshot_id ? operation->snapshot_id : operation->sandbox_id,
        "terminal_error_code", json_text_or_null(error ? CODE_NAME(error->code) : ""), "terminal_error",
        json_text_or_null(error ? error->message : ""), "result", json_loads(operation->result_json, 0, NULL),
        "created_at", json_time(operation->created_at), "started_at", json_time(operation->started_at),
        "completed_at", json_time(operation->completed_at), "updated_at", json_time(operation->updated_at));
}

static Berth__Operation *select_operation(struct db *db, const struct call *call) {
    AUTO_ROWS PGresult *rows =
        db_query(db, "SELECT " OPERATION_COLUMNS " FROM operations WHERE id = $1 AND project_id = $2",
                 DB_TEXT(call->path_id.text), DB_TEXT(call->project_id.text));
    return operation_from_row(FIRST_ROW(rows));
}

static void leave_unanswered(struct submission *submission) {
    if (submission->prev)
        DL_DELETE(unanswered, submission);
    submission->prev = NULL;
}

static void submission_done(void *arg) {
    struct submission *submission = arg;
    leave_unanswered(submission);
    bytes_done(&submission->packed);
    pb_free(submission->operation);
    pb_free(submission->looked_up);
}

static void answer(const struct submission *submission) {
    const Berth__Operation *operation = submission->operation;
    struct call *call = submission->call;
    call_fn *then = submission->then;
    struct error err;
    if (!*call->sandbox_id.text)
        call->sandbox_id = id_from(operation->sandbox_id);
    if (then && operation->error && error_from_wire(&err, operation->error) < 0) {
        call_fail(call, &err);
    } else if (then && !operation->completed_at) {
        call_failf(call, ERR_SERVICE_UNAVAILABLE,
                   "the change has not taken effect yet; follow the operation %s", operation->id);
    } else if (then) {
        watch_stop(&call->timer);
        waiter_stop(&call->waiter);
        call_drop_state(call);
        then(call);
    } else if (!submission->packed.data)
        call_answer(submission->call, 200, operation_json(operation));
    else
        call_answer(submission->call, 202,
                    json_pack("{ss ss so*}", "operation_id", operation->id, "sandbox_id",
                              operation->sandbox_id, "operation",
                              submission->waits ? operation_json(operation) : NULL));
}

static void on_tick(void *arg);

/* Answers if it is time to, and otherwise goes on waiting. */
static void settle(struct submission *submission) {
    struct call *call = submission->call;
    const Berth__Operation *operation = submission->operation;
    int64_t now = clock_monotonic_ms();
    if (submission->with_worker)
        return;
    if (!operation && now >= submission->accept_deadline) {
        call_failf(
            call, ERR_SERVICE_UNAVAILABLE,
            "no scheduler confirmed the request in time; it will not start later, and has started only if "
            "the operation %s exists",
            call->path_id.text);
    } else if (operation && (operation->completed_at || now >= submission->wait_deadline ||
                             stopping_is_near() || http_client_gone(call->http))) {
        answer(submission);
    } else {
        watch_after(&call->timer, operation ? MIN(REPEAT_MS, submission->wait_deadline - now) : REPEAT_MS,
                    on_tick, submission);
    }
}

static void learn(struct submission *submission, const Berth__Operation *operation) {
    leave_unanswered(submission);
    if (!submission->operation || !submission->operation->completed_at) {
        pb_free(submission->operation);
        submission->operation = pb_copy(&operation->base);
    }
    settle(submission);
}

static void look_in_thread(struct db *db, void *arg) {
    struct submission *submission = arg;
    submission->looked_up = select_operation(db, submission->call);
}

/* A database that is away is no reason to fail a request that may have been accepted. */
static void on_looked(void *arg, const struct error *err) {
    struct submission *submission = arg;
    AUTO_PB Berth__Operation *operation = TAKE(submission->looked_up);
    submission->with_worker = false;
    if (operation)
        learn(submission, operation);
    else
        settle(submission);
}

static void publish(struct submission *submission) {
    bus_store(SUBJECT(SUBJECT_COMMAND, submission->call->organization_id.text), submission->packed, NULL,
              NULL);
}

static void on_tick(void *arg) {
    struct submission *submission = arg;
    if (!submission->operation)
        publish(submission);
    submission->with_worker = true;
    db_run(look_in_thread, on_looked, submission);
}

static void on_event(void *arg, const Berth__Event *event) {
    struct submission *submission = arg;
    if (streq(event->project_id, submission->call->project_id.text))
        learn(submission, event->operation);
}

static void on_reply(void *ctx, const struct bus_message *message) {
    AUTO_PB Berth__Reply *reply = pb_unpack(&berth__reply__descriptor, message->data, message->size);
    struct submission *submission, *next;
    /* Oldest first, as the answers come. Attempts with one Idempotency-Key share an id. */
    DL_FOREACH_SAFE (reply ? unanswered : NULL, submission, next) {
        struct error err;
        if (!streq(submission->call->path_id.text, reply->command_id))
            continue;
        if (reply->result_case == BERTH__REPLY__RESULT_OPERATION)
            learn(submission, reply->operation);
        else if (!submission->with_worker && error_from_wire(&err, reply->refusal) < 0)
            call_fail(submission->call, &err);
    }
}

int command_listen(struct error *err) {
    return bus_subscribe(SUBJECT(SUBJECT_REPLY, "*", reply_token()), NULL, on_reply, NULL, err);
}

/* RFC 7240: a list of preferences, of which those that are not understood are ignored. -1 if there is no
 * wait. */
static int64_t preferred_wait_s(const struct http_request *http) {
    for (size_t i = 0; i < http->header_count; i++) {
        if (strcasecmp(http->headers[i].name, "Prefer") != 0)
            continue;
        AUTO_FREE char *copy = xstrdup(http->headers[i].value);
        for (char *rest = copy, *item; (item = strsep(&rest, ","));) {
            item += strspn(item, " \t");
            const char *digits =
                strncasecmp(item, "wait", 4) == 0 ? item + 4 + strspn(item + 4, " \t=\"") : "";
            if (strspn(digits, DIGITS) > 0)
                return MIN(strtoll(digits, NULL, 10), WAIT_MAX_S);
        }
    }
    return -1;
}

static struct submission *follow(struct call *call) {
    int64_t now = clock_monotonic_ms(), wait_s = preferred_wait_s(call->http);
    struct submission *submission = call_state(call, sizeof *submission, submission_done);
    *submission = (struct submission){.call = call,
                                      .accept_deadline = now + ACCEPT_MS + ACCEPT_GRACE_MS,
                                      .wait_deadline = now + wait_s * SECOND_MS,
                                      .waits = wait_s >= 0};
    waiter_start(&call->waiter, call->path_id.text, on_event, submission);
    return submission;
}

static int look_first(struct db *db, struct call *call, struct error *err) {
    struct submission *submission = call->state;
    if (!(submission->looked_up = select_operation(db, call)))
        return error_set(err, ERR_NOT_FOUND, "there is no operation with the id \"%s\"", call->path_id.text);
    return 0;
}

static void on_first_look(struct call *call) {
    on_looked(call->state, NULL);
}

void serve_operation(struct call *call) {
    follow(call)->with_worker = true;
    call_db(call, look_first, on_first_look);
}

static struct bytes pack_for(const struct call *call, Berth__Command *command) {
    command->project_id = (char *)call->project_id.text;
    command->request_id = (char *)call->request_id.text;
    struct sha256 voucher = voucher_for(&voucher_key, command);
    Berth__Command vouched = *command;
    vouched.voucher = pb_bytes(&voucher, sizeof voucher);
    return pb_pack(&vouched.base);
}

void command_send(const struct call *call, Berth__Command *command) {
    AUTO_BYTES struct bytes packed = pack_for(call, command);
    bus_store(SUBJECT(SUBJECT_COMMAND, call->organization_id.text), packed, NULL, NULL);
}

void command_submit(struct call *call, Berth__Command *command, call_fn *then) {
    call->path_id = operation_id(call);
    command->id = call->path_id.text;
    command->accept_by = clock_now() + ACCEPT_MS * INT64_C(1000);
    command->reply_token = (char *)reply_token();

    struct submission *submission = follow(call);
    submission->then = then;
    if (then)
        submission->wait_deadline = clock_monotonic_ms() + WAIT_MAX_S * SECOND_MS;
    submission->packed = pack_for(call, command);
    if (submission->packed.size > COMMAND_MAX) {
        call_failf(call, ERR_INVALID_REQUEST, "the request's env and metadata are more than %d bytes in all",
                   COMMAND_MAX);
        return;
    }
    DL_APPEND(unanswered, submission);
    publish(submission);
    settle(submission);
}

void command_submit_checked(struct call *call, Berth__Command *command, call_fn *then, struct error *err) {
    if (err->code < 0 || command_check(command, err) < 0)
        call_fail(call, err);
    else
        command_submit(call, command, then);
}
