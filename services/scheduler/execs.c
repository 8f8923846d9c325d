#include "execs.h"

#include "base/text.h"
#include "db/node.h"
#include "keys.h"
#include "model/credential.h"
#include "model/policy.h"
#include "model/process_id.h"
#include "model/spec.h"
#include "model/wire_error.h"

enum {
    EXECS_MAX = 64
};

/* The command's own variables come last, and so win over its credentials' placeholders. */
static int seal_env(struct txn *txn, const struct sandbox *sandbox, const Berth__Command *command,
                    struct bytes *out, struct error *err) {
    AUTO_PB Berth__Environment *own = NULL;
    if (env_open(command->id, command->exec->sealed_env, &own, err) < 0 || !own)
        return err->code;
    AUTO_ROWS PGresult *rows =
        db_query(txn->db,
                 "SELECT env, '" PLACEHOLDER_PREFIX
                 "' || name AS value FROM bindings WHERE bound_to = $1 AND env IS NOT NULL",
                 DB_TEXT(sandbox->id.text));
    Berth__Environment whole = BERTH__ENVIRONMENT__INIT;
    AUTO_FREE Berth__Pair *placeholders = xcalloc(PQntuples(rows), sizeof *placeholders);
    AUTO_FREE Berth__Pair **pairs = whole.variables =
        xcalloc(PQntuples(rows) + own->n_variables, sizeof(void *));
    ROW_FOREACH (row, rows) {
        Berth__Pair *pair = pairs[whole.n_variables++] = &placeholders[row.index];
        *pair = (Berth__Pair)BERTH__PAIR__INIT;
        pair->key = row_text(row, "env");
        pair->value = row_text(row, "value");
    }
    for (size_t i = 0; i < own->n_variables; i++)
        pairs[whole.n_variables++] = own->variables[i];
    AUTO(bytes_wipe) struct bytes plain = pb_pack(&whole.base);
    if (plain.size)
        *out = env_seal_for_node(txn->db, sandbox->node_id.text, sandbox->id.text, plain);
    return 0;
}

static int send_to_node(struct txn *txn, const struct sandbox *sandbox, const Berth__Command *command,
                        struct error *err) {
    const Berth__ExecCommand *asked = command->exec;
    AUTO_BYTES struct bytes env = {0};
    if (seal_env(txn, sandbox, command, &env, err) < 0)
        return err->code;
    struct sha256_hex guest_id = sha256_to_hex(sha256(command->id, strlen(command->id)));
    guest_id.text[GUEST_ID_CHARS] = '\0';
    Berth__Guest__Start start = BERTH__GUEST__START__INIT;
    start.id = guest_id.text;
    start.argv = asked->command;
    start.n_argv = asked->n_command;
    start.cwd = asked->cwd;
    start.user = asked->user;
    start.timeout_ms = asked->timeout_ms;
    Berth__Exec exec = BERTH__EXEC__INIT;
    exec.operation_id = command->id;
    exec.start = &start;
    exec.sealed_env = pb_bytes(env.data, env.size);
    exec.input = asked->input;
    exec.max_output_bytes = asked->max_output_bytes ?: EXEC_OUTPUT_DEFAULT;
    /* The network policy is of no use there, and may be large. */
    struct sandbox bare = *sandbox;
    bare.network_policy = NULL;
    sandbox_tell(txn, &bare, sandbox->node_id.text, sandbox->generation, 0, ASSIGNMENT(EXEC, exec, &exec));
    return 0;
}

static int start(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    if (sandbox->state != STATE(RUNNING))
        return error_set(err, ERR_FAILED_PRECONDITION, "the sandbox is %s, not running",
                         STATE_NAME(sandbox->state));
    if (sandbox->execs >= EXECS_MAX)
        return error_set(err, ERR_RATE_LIMITED, "the sandbox already runs %d commands from the bus",
                         EXECS_MAX);
    if (send_to_node(txn, sandbox, op->command, err) < 0)
        return err->code;
    sandbox->execs++;
    op->result = json_pack("{sI}", "epoch", (json_int_t)sandbox->epoch);
    return OP_GOES_ON;
}

const struct op_kind OP_EXEC = {"exec_sandbox", start, .needs_key = true, .runs_aside = true};

static bool will_sleep(struct txn *txn, const struct sandbox *sandbox) {
    AUTO_ROWS PGresult *last =
        !sandbox->queued && !*sandbox->operation_id.text
            ? NULL
            : db_query(
                  txn->db,
                  "SELECT kind FROM operations WHERE sandbox_id = $1 AND completed_at IS NULL AND kind IN ($2, $3, $4, $5) ORDER BY position DESC LIMIT 1",
                  DB_TEXT(sandbox->id.text), DB_TEXT(OP_WAKE.name), DB_TEXT(OP_PAUSE.name),
                  DB_TEXT(OP_SUSPEND.name), DB_TEXT(OP_STOP.name));
    return row_exists(FIRST_ROW(last)) ? !streq(row_text(FIRST_ROW(last), "kind"), OP_WAKE.name)
                                       : lifecycle_sleeps(sandbox->state);
}

int exec_submit(struct txn *txn, struct sandbox *sandbox, struct op op, Berth__Operation **out,
                struct error *err) {
    AUTO_PB Berth__Operation *wake = NULL;
    if (sandbox->policy.auto_wake == TOGGLE(ON) && will_sleep(txn, sandbox) &&
        operation_submit(txn, sandbox, (struct op){id_new("op_"), &OP_WAKE, "call"}, &wake, err) < 0)
        return err->code;
    if (wake && wake->error && error_from_wire(err, wake->error) < 0)
        return error_wrap(err, "cannot wake the sandbox");
    return operation_submit(txn, sandbox, op, out, err);
}

#define STARTED " completed_at IS NULL AND kind = 'exec_sandbox' AND state = 'running'"

static void end(struct txn *txn, struct sandbox *sandbox, const char *id, const Berth__ExecResult *result,
                const struct error *err) {
    struct op op = {id_from(id), &OP_EXEC, "request", .exec_result = result};
    if (result)
        op.result = json_pack("{sI so sb sI sI}", "exit_code", (json_int_t)result->exit_code, "status",
                              json_text(result->status), "output_truncated", result->output_truncated,
                              "stdout_omitted_bytes", (json_int_t)result->stdout_omitted_bytes,
                              "stderr_omitted_bytes", (json_int_t)result->stderr_omitted_bytes);
    sandbox->execs--;
    operation_end_aside(txn, sandbox, &op, err);
}

void exec_take_end(struct txn *txn, struct sandbox *sandbox, const Berth__ExecEnd *ended) {
    AUTO_ROWS PGresult *rows =
        !id_valid(ended->operation_id, "op_")
            ? NULL
            : db_query(txn->db, "SELECT FROM operations WHERE id = $1 AND sandbox_id = $2 AND" STARTED,
                       DB_TEXT(ended->operation_id), DB_TEXT(sandbox->id.text));
    struct error err;
    if (row_exists(FIRST_ROW(rows)))
        end(txn, sandbox, ended->operation_id, ended->result,
            ended->result || error_from_wire(&err, ended->error) == 0 ? NULL : &err);
}

void execs_review(struct txn *txn, struct sandbox *sandbox) {
    AUTO_ROWS PGresult *rows =
        !sandbox->execs
            ? NULL
            : db_query(txn->db,
                       "UPDATE operations SET assigned_at = now() WHERE sandbox_id = $1 AND" STARTED
                       " RETURNING id, command, progress -> 'epoch' AS epoch",
                       DB_TEXT(sandbox->id.text));
    ROW_FOREACH (row, rows) {
        AUTO_PB Berth__Command *command = row_message(row, "command", &berth__command__descriptor);
        struct error err = {ERR_OPERATION_FAILED,
                            "the sandbox was stopped or rolled back, has crashed, or has lost its node"};
        if ((uint64_t)row_int(row, "epoch") != sandbox->epoch || sandbox->state == STATE(FAILED) ||
            sandbox->lost_state ||
            (sandbox->state == STATE(RUNNING) && send_to_node(txn, sandbox, command, &err) < 0))
            end(txn, sandbox, row_text(row, "id"), NULL, &err);
    }
}

bool execs_chase_one(struct txn *txn) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "SELECT s.* FROM (SELECT sandbox_id FROM operations WHERE" STARTED " AND " UNANSWERED
        ") o, " LOCK_ITS_SANDBOX(
            "execs > 0 AND (NOT reserved OR EXISTS (SELECT FROM nodes WHERE id = node_id AND NOT " NODE_IS_SILENT
            "))"));
    AUTO_SANDBOX sandbox = {0};
    if (!sandbox_take_for_repair(txn, FIRST_ROW(rows), &sandbox))
        return false;
    execs_review(txn, &sandbox);
    sandbox_store(txn, &sandbox);
    return true;
}
