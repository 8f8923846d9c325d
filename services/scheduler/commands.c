#include "commands.h"

#include "base/clock.h"
#include "base/text.h"
#include "create.h"
#include "db/operation.h"
#include "execs.h"
#include "keys.h"
#include "model/wire_error.h"
#include "operations.h"
#include "pools.h"
#include "service/rates.h"
#include "templates.h"
#include "update.h"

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
    ON_SANDBOX(EXEC, &OP_EXEC),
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
    int r = op.kind == &OP_EXEC ? exec_submit(txn, &sandbox, op, operation, err)
            : op.kind           ? operation_submit(txn, &sandbox, op, operation, err)
                                : sandbox_update(txn, &sandbox, command, operation, err);
    /* An exec that is refused may have tried a wake. */
    if (r == 0 || op.kind == &OP_EXEC)
        sandbox_store(txn, &sandbox);
    return r;
}

static void audit(struct db *db, const char *organization_id, const Berth__Command *command,
                  const Berth__Operation *operation, int result) {
    const char *action =
        protobuf_c_message_descriptor_get_field(&berth__command__descriptor, command->action_case)->name;
    db_exec(
        db,
        "INSERT INTO mutations (organization_id, project_id, actor, request_id, action, sandbox_id, target_id, result)"
        " VALUES ($1, $2, 'bus', $3, $4, nullif($5, ''), $6, $7)",
        DB_TEXT(organization_id), DB_TEXT(command->project_id), DB_TEXT(command->request_id), DB_TEXT(action),
        DB_TEXT(operation ? operation->sandbox_id : ""), DB_TEXT(command->id), DB_TEXT(RESULT_NAME(result)));
}

/* command_check() is shared with guestd, and so has no JSON. */
static int check_e2b_json(const Berth__Command *command, struct error *err) {
    const char *text = "";
    if (command->action_case == BERTH__COMMAND__ACTION_CREATE)
        text = command->create->e2b_json;
    else if (command->action_case == BERTH__COMMAND__ACTION_UPDATE)
        text = command->update->e2b_json;
    AUTO_JSON json_t *settings = json_loads(text, 0, NULL);
    if (*text && (!json_is_object(settings) || json_member_int(settings, "format") > E2B_SETTINGS_FORMAT))
        return error_set(err, ERR_INVALID_REQUEST, "e2b_json must be empty, or a JSON object of format %d",
                         E2B_SETTINGS_FORMAT);
    return 0;
}

static int run_first_copy(struct txn *txn, const char *organization_id, const Berth__Command *command,
                          int64_t rate, Berth__Operation **operation, struct error *err) {
    bool is_direct = !command_is_vouched(command);
    if (is_direct && rates_admit(organization_id, rate, err) < 0)
        return err->code;
    int r = command_check(command, err) ?: check_e2b_json(command, err);
    if (r == 0)
        r = COMMANDS[command->action_case].run(txn, organization_id, command, operation, err);
    if (is_direct)
        audit(txn->db, organization_id, command, *operation, r);
    return r;
}

int command_decide(struct txn *txn, const char *organization_id, const Berth__Command *command,
                   Berth__Operation **operation, struct error *err) {
    /* Copies of one command go one after the other, and the second finds what the first did. */
    db_exec(txn->db, "SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", DB_TEXT(command->id));
    AUTO_ROWS PGresult *found = db_query(
        txn->db,
        "SELECT requests_per_s, (SELECT project_id FROM operations WHERE id = $1) AS operation_project, r.code, r.message"
        " FROM projects p JOIN organizations o ON o.id = p.organization_id"
        " LEFT JOIN refusals r ON r.command_id = $1 AND r.accept_by = $2 WHERE p.id = $3 AND o.id = $4",
        DB_TEXT(command->id), DB_INT(command->accept_by), DB_TEXT(command->project_id),
        DB_TEXT(organization_id));
    struct row earlier = FIRST_ROW(found);
    if (!row_exists(earlier))
        return error_set(err, ERR_FORBIDDEN, "project_id names no project of this organization");
    if (!row_is_null(earlier, "operation_project")) {
        if (!streq(row_text(earlier, "operation_project"), command->project_id))
            return error_set(err, ERR_CONFLICT, "the command's id is taken");
        AUTO_ROWS PGresult *rows = db_query(
            txn->db, "SELECT " OPERATION_COLUMNS " FROM operations WHERE id = $1", DB_TEXT(command->id));
        *operation = operation_from_row(FIRST_ROW(rows));
        return 0;
    }
    if (!row_is_null(earlier, "code")) {
        Berth__Error refusal = BERTH__ERROR__INIT;
        refusal.code = code_from_name(row_text(earlier, "code"));
        refusal.message = row_text(earlier, "message");
        return error_from_wire(err, &refusal);
    }
    int64_t now = clock_now();
    if (command->accept_by < now)
        return error_set(err, ERR_SERVICE_UNAVAILABLE, "the command was not accepted before its accept_by");
    if (command->accept_by > now + HOUR_MS * 1000)
        return error_set(err, ERR_INVALID_REQUEST, "accept_by is more than an hour ahead");

    if (run_first_copy(txn, organization_id, command, row_int(earlier, "requests_per_s"), operation, err) ==
        0)
        return 0;
    AUTO_FREE char *message = text_printable(err->message);
    db_exec(txn->db, "INSERT INTO refusals (command_id, accept_by, code, message) VALUES ($1, $2, $3, $4)",
            DB_TEXT(command->id), DB_INT(command->accept_by), DB_TEXT(CODE_NAME(wire_code(err->code))),
            DB_TEXT(message));
    return err->code;
}

int command_check_envelope(const Berth__Command *command, struct error *err) {
    if (!command)
        return error_set(err, ERR_INVALID_REQUEST, "the message is not a Command");
    const char *tail = skip_prefix(command->id, "op_");
    if (!tail || !text_is(tail, LOWER DIGITS, 16, 40))
        return error_set(err, ERR_INVALID_REQUEST,
                         "id must be \"op_\" and 16 to 40 lower-case letters and digits");
    if (command->action_case == BERTH__COMMAND__ACTION_HELLO)
        return 0;
    if (!id_valid(command->project_id, "prj_"))
        return error_set(err, ERR_INVALID_REQUEST, "project_id is malformed");
    if (!text_is(command->request_id, LOWER UPPER DIGITS "_-", 0, 64))
        return error_set(err, ERR_INVALID_REQUEST,
                         "request_id must be at most 64 letters, digits, \"_\" and \"-\"");
    if ((size_t)command->action_case >= COUNT(COMMANDS) || !COMMANDS[command->action_case].run)
        return error_set(err, ERR_INVALID_REQUEST, "the command has no action that this version knows");
    return 0;
}
