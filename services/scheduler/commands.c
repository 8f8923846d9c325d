#include "commands.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "create.h"
#include "db/operation.h"
#include "model/wire_error.h"
#include "operations.h"
#include "pools.h"
#include "subjects.h"
#include "templates.h"
#include "topology.h"
#include "update.h"

struct job {
    Berth__Command *command;
    struct id organization_id;
    struct subject ack;
    Berth__Operation *operation;
    struct error refusal;
};

static int command_delete_snapshot(struct txn *txn, const char *organization_id,
                                   const Berth__Command *command, Berth__Operation **operation,
                                   struct error *err) {
    const char *id = command->delete_snapshot->snapshot_id;
    struct id sandbox_id;
    if (snapshot_delete(txn, command->project_id, id, &sandbox_id, err) < 0)
        return err->code;
    *operation = operation_record_done(txn, command, "delete_snapshot", sandbox_id.text, id, "{}");
    return 0;
}

static command_fn command_on_sandbox;

#define ON_SANDBOX(ACTION, kind) [BERTH__COMMAND__ACTION_##ACTION] = {command_on_sandbox, kind}
static const struct {
    command_fn *run;
    const struct op_kind *kind;
} COMMANDS[] = {
    [BERTH__COMMAND__ACTION_CREATE] = {command_create},
    [BERTH__COMMAND__ACTION_DELETE_SNAPSHOT] = {command_delete_snapshot},
    [BERTH__COMMAND__ACTION_PUT_TEMPLATE] = {command_put_template},
    [BERTH__COMMAND__ACTION_DELETE_TEMPLATE] = {command_delete_template},
    [BERTH__COMMAND__ACTION_PRUNE_BUILDS] = {command_prune_builds},
    [BERTH__COMMAND__ACTION_SET_POOL] = {command_set_pool},
    ON_SANDBOX(DELETE, &OP_DELETE),
    ON_SANDBOX(PAUSE, &OP_PAUSE),
    ON_SANDBOX(SUSPEND, &OP_SUSPEND),
    ON_SANDBOX(STOP, &OP_STOP),
    ON_SANDBOX(WAKE, &OP_WAKE),
    ON_SANDBOX(SNAPSHOT, &OP_SNAPSHOT),
    ON_SANDBOX(ROLLBACK, &OP_ROLLBACK),
    ON_SANDBOX(FORK, &OP_FORK),
    ON_SANDBOX(SET_NETWORK_POLICY, &OP_SET_NETWORK_POLICY),
    ON_SANDBOX(UPDATE, NULL),
};

static const char *target_of(const Berth__Command *command) {
    /* The actions share a union, and each of these has the sandbox's id as its first field. */
    const ProtobufCMessage *action = &command->pause->base;
    assert(streq(action->descriptor->fields[0].name, "sandbox_id"));
    return *(char *const *)((const char *)action + action->descriptor->fields[0].offset);
}

static int command_on_sandbox(struct txn *txn, const char *organization_id, const Berth__Command *command,
                              Berth__Operation **operation, struct error *err) {
    const char *id = target_of(command);
    AUTO_SANDBOX sandbox = {0};
    if (!id_valid(id, "sbx_") || !sandbox_lock(txn, id, &sandbox) ||
        !streq(sandbox.project_id.text, command->project_id))
        return error_set(err, ERR_NOT_FOUND, "there is no such sandbox");
    struct op op = {id_from(command->id), COMMANDS[command->action_case].kind, "request", command};
    if (op.kind == &OP_WAKE && command->wake->automatic)
        op.cause = "call";
    if ((op.kind ? operation_submit(txn, &sandbox, op, operation, err)
                 : sandbox_update(txn, &sandbox, command, operation, err)) < 0)
        return err->code;
    sandbox_store(txn, &sandbox);
    return 0;
}

static int decide(struct txn *txn, struct job *job, struct row earlier, struct error *err) {
    const Berth__Command *command = job->command;
    if (!row_bool(earlier, "project_exists"))
        return error_set(err, ERR_FORBIDDEN, "project_id names no project of this organization");
    if (!row_is_null(earlier, "operation_project")) {
        if (!streq(row_text(earlier, "operation_project"), command->project_id))
            return error_set(err, ERR_CONFLICT, "the command's id is taken");
        AUTO_ROWS PGresult *rows = db_query(
            txn->db, "SELECT " OPERATION_COLUMNS " FROM operations WHERE id = $1", DB_TEXT(command->id));
        job->operation = operation_from_row(FIRST_ROW(rows));
        return 0;
    }
    if (!row_is_null(earlier, "code")) {
        Berth__Error refusal = BERTH__ERROR__INIT;
        refusal.code = MAX(pb_enum_value(&berth__code__descriptor, row_text(earlier, "code")), 0);
        refusal.message = row_text(earlier, "message");
        return error_from_wire(err, &refusal);
    }
    int64_t now = clock_now();
    if (command->accept_by < now)
        return error_set(err, ERR_SERVICE_UNAVAILABLE, "the command was not accepted before its accept_by");
    if (command->accept_by > now + HOUR_MS * 1000)
        return error_set(err, ERR_INVALID_REQUEST, "accept_by is more than an hour ahead");

    if (command_check(command, err) == 0 &&
        COMMANDS[command->action_case].run(txn, job->organization_id.text, command, &job->operation, err) ==
            0)
        return 0;
    AUTO_FREE char *message = text_printable(err->message);
    db_exec(txn->db, "INSERT INTO refusals (command_id, accept_by, code, message) VALUES ($1, $2, $3, $4)",
            DB_TEXT(command->id), DB_INT(command->accept_by), DB_TEXT(CODE_NAME(wire_code(err->code))),
            DB_TEXT(message));
    return err->code;
}

static void handle(struct txn *txn, void *arg) {
    struct job *job = arg;
    const Berth__Command *command = job->command;
    /* Copies of one command go one after the other, and the second finds what the first did. */
    db_exec(txn->db, "SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", DB_TEXT(command->id));
    AUTO_ROWS PGresult *earlier = db_query(
        txn->db,
        "SELECT EXISTS (SELECT FROM projects WHERE id = $3 AND organization_id = $4) AS project_exists,"
        "  (SELECT project_id FROM operations WHERE id = $1) AS operation_project, r.code, r.message"
        " FROM (VALUES (1)) one LEFT JOIN refusals r ON r.command_id = $1 AND r.accept_by = $2",
        DB_TEXT(command->id), DB_INT(command->accept_by), DB_TEXT(command->project_id),
        DB_TEXT(job->organization_id.text));
    (void)decide(txn, job, FIRST_ROW(earlier), &job->refusal);
}

static void answer(const struct job *job) {
    Berth__Error refusal = wire_error(&job->refusal);
    Berth__Reply reply = BERTH__REPLY__INIT;
    reply.command_id = job->command->id;
    reply.result_case = job->operation ? BERTH__REPLY__RESULT_OPERATION : BERTH__REPLY__RESULT_REFUSAL;
    if (job->operation)
        reply.operation = job->operation;
    else
        reply.refusal = &refusal;
    if (text_is(job->command->reply_token, LOWER UPPER DIGITS "_-", 1, 64))
        (void)bus_publish(SUBJECT(SUBJECT_REPLY, job->organization_id.text, job->command->reply_token), NULL,
                          &reply.base);
    bus_ack(job->ack.text);
}

static void on_handled(void *arg, const struct error *err) {
    AUTO_FREE struct job *job = arg;
    if (err) {
        log_warning("command %s of request %s: %s", job->command->id, job->command->request_id, err->message);
        pb_free(TAKE(job->operation));
        error_set(&job->refusal, ERR_INTERNAL, "the command could not be recorded");
    }
    /* After a passing failure JetStream delivers it again, until its deadline refuses it. */
    if (!err || err->code != -EAGAIN)
        answer(job);
    pb_free(job->operation);
    pb_free(job->command);
}

static int check_envelope(const struct job *job, struct error *err) {
    const Berth__Command *command = job->command;
    const char *tail = skip_prefix(command->id, "op_");
    if (!tail || !text_is(tail, LOWER DIGITS, 16, 40))
        return error_set(err, ERR_INVALID_REQUEST,
                         "id must be \"op_\" and 16 to 40 lower-case letters and digits");
    if (!id_valid(command->project_id, "prj_"))
        return error_set(err, ERR_INVALID_REQUEST, "project_id is malformed");
    if (!text_is(command->request_id, LOWER UPPER DIGITS "_-", 0, 64))
        return error_set(err, ERR_INVALID_REQUEST,
                         "request_id must be at most 64 letters, digits, \"_\" and \"-\"");
    if ((size_t)command->action_case >= COUNT(COMMANDS) || !COMMANDS[command->action_case].run)
        return error_set(err, ERR_INVALID_REQUEST, "the command has no action that this version knows");
    return 0;
}

static void dispatch_client(void *ctx, const struct bus_message *message) {
    const char *organization_id = subject_tail(message->subject);
    AUTO_PB Berth__Command *command = pb_unpack(&berth__command__descriptor, message->data, message->size);
    if (!command || !id_valid(organization_id, "org_")) {
        log_warning("dropped a malformed command on %s", message->subject);
        bus_ack(message->reply);
        return;
    }
    struct job job = {.command = command,
                      .organization_id = id_from(organization_id),
                      .ack = subject_of("%s", message->reply)};
    if (check_envelope(&job, &job.refusal) < 0) {
        answer(&job);
        return;
    }
    job.command = TAKE(command);
    txn_run(handle, on_handled, xmemdup(&job, sizeof job));
}

int commands_listen(struct error *err) {
    return bus_subscribe(SUBJECT_DELIVER_COMMANDS, SCHEDULER_GROUP, dispatch_client, NULL, err);
}
