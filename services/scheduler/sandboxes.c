#include "sandboxes.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "db/network.h"
#include "model/policy.h"
#include "nodes.h"
#include "quotas.h"
#include "snapshots.h"
#include "subjects.h"

void sandbox_done(struct sandbox *sandbox) {
    pb_free(TAKE(sandbox->network_policy));
    bytes_done(&sandbox->sealed_env);
    bytes_done(&sandbox->assignment);
}

bool sandbox_from_row(struct row row, struct sandbox *out) {
    if (!row_exists(row))
        return false;
    AUTO_PB Berth__Policy *policy = row_message(row, "policy", &berth__policy__descriptor);
#define ID(column) .column = id_from(row_text(row, #column))
#define NUMBER(column) .column = row_int(row, #column)
    *out = (struct sandbox){ID(id),
                            ID(organization_id),
                            ID(project_id),
                            ID(node_id),
                            ID(operation_id),
                            ID(family_id),
                            ID(base_id),
                            ID(anchor_id),
                            ID(working_id),
                            NUMBER(generation),
                            NUMBER(version),
                            NUMBER(epoch),
                            NUMBER(step),
                            NUMBER(revision),
                            NUMBER(queued),
                            NUMBER(execs),
                            NUMBER(forks),
                            NUMBER(store_at),
                            NUMBER(lease_ms),
                            NUMBER(crashes),
                            NUMBER(crashed_at),
                            NUMBER(expires_at),
                            NUMBER(expiry_due_at),
                            .state = state_from_name(row_text(row, "state")),
                            .previous_state = state_from_name(row_text(row, "previous_state")),
                            .lost_state = state_from_name(row_text(row, "lost_state")),
                            .reserved = row_bool(row, "reserved"),
                            .require_kvm = row_bool(row, "require_kvm"),
                            .frozen_for_key = row_bool(row, "frozen_for_key"),
                            .resources = resources_from_row(row),
                            .policy = policy_over(policy, NULL),
                            .network_policy = row_network_policy(row),
                            .sealed_env = row_bytes(row, "sealed_env"),
                            .assignment = row_bytes(row, "assignment")};
    out->announced = out->state;
    out->bare = row_bool(row, "bare");
    FORMAT(out->digest, "%s", row_text(row, "template_digest"));
    FORMAT(out->failure_code, "%s", row_text(row, "failure_code"));
    return true;
}

bool sandbox_lock(struct txn *txn, const char *id, struct sandbox *out) {
    AUTO_ROWS PGresult *rows =
        db_query(txn->db, "SELECT " SANDBOX_COLUMNS " FROM sandboxes WHERE id = $1 FOR UPDATE", DB_TEXT(id));
    return sandbox_from_row(FIRST_ROW(rows), out);
}

static void mark_troubled(struct txn *txn, void *id) {
    db_exec(txn->db, "UPDATE sandboxes SET troubled_until = now() + interval '1 min' WHERE id = $1",
            DB_TEXT(id));
    db_exec(txn->db, "UPDATE waiting SET position = DEFAULT WHERE sandbox_id = $1", DB_TEXT(id));
}

bool sandbox_take_for_repair(struct txn *txn, struct row row, struct sandbox *out) {
    if (!sandbox_from_row(row, out))
        return false;
    txn_on_failure(txn, mark_troubled, out->id.text);
    return true;
}

#define AS_TIME(parameter) "to_timestamp(nullif(" parameter "::bigint, 0) / 1e6)"

#define STORE_TIMES                                                                                          \
    "crashed_at = " AS_TIME("$16") ", expires_at = " AS_TIME("$17") ", expiry_due_at = " AS_TIME(            \
        "$18") ", store_at = " AS_TIME("$28")

void sandbox_store(struct txn *txn, const struct sandbox *sandbox) {
    const struct sandbox *s = sandbox;
    AUTO_BYTES struct bytes policy = pb_pack(&s->policy.base);
    db_exec(
        txn->db,
        "UPDATE sandboxes SET node_id = $2, operation_id = nullif($3, ''), base_id = nullif($4, ''),"
        "  anchor_id = nullif($5, ''), working_id = nullif($6, ''), state = $7, previous_state = $8,"
        "  generation = $9, version = $10, epoch = $11, step = $12, revision = $13, queued = $14,"
        "  crashes = $15, " STORE_TIMES ", reserved = $19, failure_code = nullif($20, ''), vcpu = $21,"
        "  memory_mib = $22, disk_mib = $23, policy = $24, assignment = $25, execs = $26, lost_state = $27,"
        "  forks = $29, ttl_is_run = $30, sealed_env = CASE WHEN $7 <> 'deleted' THEN sealed_env END,"
        "  updated_at = CASE WHEN version = $10 THEN updated_at ELSE now() END WHERE id = $1",
        DB_TEXT(s->id.text), DB_TEXT(s->node_id.text), DB_TEXT(s->operation_id.text),
        DB_TEXT(s->base_id.text), DB_TEXT(s->anchor_id.text), DB_TEXT(s->working_id.text),
        DB_TEXT(STATE_NAME(s->state)), DB_TEXT(STATE_NAME(s->previous_state)), DB_INT(s->generation),
        DB_INT(s->version), DB_INT(s->epoch), DB_INT(s->step), DB_INT(s->revision), DB_INT(s->queued),
        DB_INT(s->crashes), DB_INT(s->crashed_at), DB_INT(s->expires_at), DB_INT(s->expiry_due_at),
        DB_BOOL(s->reserved), DB_TEXT(s->failure_code), DB_INT(s->resources.vcpu),
        DB_INT(s->resources.memory_mib), DB_INT(s->resources.disk_mib), DB_BYTES(policy.data, policy.size),
        DB_BYTES(s->assignment.data, s->assignment.size), DB_INT(s->execs),
        DB_TEXT(s->lost_state ? STATE_NAME(s->lost_state) : NULL), DB_INT(s->store_at), DB_INT(s->forks),
        DB_BOOL(s->policy.ttl_scope == SPAN(RUN)));
}

static void start_ttl(struct sandbox *sandbox, int64_t ttl_ms) {
    sandbox->expires_at = sandbox->expiry_due_at = ttl_ms > 0 ? clock_now() + ttl_ms * 1000 : 0;
}

void sandbox_set_ttl(struct sandbox *sandbox, int64_t ttl_ms) {
    /* A run goes on while Berth itself has the sandbox asleep. */
    bool is_in_run = (sandbox->reserved && sandbox->state != STATE(CREATING)) || sandbox->expires_at;
    start_ttl(sandbox, sandbox->policy.ttl_scope == SPAN(RUN) && !is_in_run ? NEVER : ttl_ms);
}

bool sandbox_keeps_disk(const struct sandbox *sandbox) {
    return streq(sandbox->failure_code, FAILURE_CRASHED);
}

/* A wake gives at least this, or a short ttl could end a run before its caller has set another. */
#define RUN_MS_MIN (5 * MINUTE_MS)

static void begin_run(struct sandbox *sandbox, bool is_first) {
    int64_t ttl_ms = sandbox->policy.ttl_ms;
    sandbox->failure_code[0] = '\0';
    sandbox->store_at = 0;
    if (sandbox->policy.ttl_scope == SPAN(RUN) && !sandbox->expires_at && ttl_ms > 0)
        sandbox_set_ttl(sandbox, is_first ? ttl_ms : MAX(ttl_ms, RUN_MS_MIN));
}

void sandbox_enter(struct txn *txn, struct sandbox *sandbox, Berth__State state) {
    assert(state != STATE(UNKNOWN));
    Berth__State old = TAKE_AS(sandbox->state, state);
    log_debug("%s becomes %s", sandbox->id.text, STATE_NAME(state));
    if (state == STATE(RUNNING))
        begin_run(sandbox, old == STATE(CREATING));
    if (old == STATE(CREATING) && sandbox->lease_ms)
        db_exec(txn->db,
                "UPDATE sandboxes SET lease_until = now() + lease_ms * interval '1 ms' WHERE id = $1",
                DB_TEXT(sandbox->id.text));
    if (lifecycle_holds_vm(state) || state == STATE(DELETING))
        return;

    bool expired = sandbox->expires_at <= clock_now() && sandbox->policy.ttl_action != FATE(DELETE);
    if ((expired && !sandbox->lost_state) || state == STATE(DELETED))
        sandbox_set_ttl(sandbox, NEVER);
    /* Or one that never ran would stay for ever. */
    if (state == STATE(FAILED) && old == STATE(CREATING) && sandbox->policy.ttl_scope == SPAN(RUN))
        start_ttl(sandbox, sandbox->policy.ttl_ms);
    if (state == STATE(DELETED)) {
        sandbox->lost_state = STATE(UNKNOWN);
        sandbox->store_at = 0;
        snapshots_drop_automatic(txn, sandbox);
    }
    if (!sandbox->lost_state && (state != STATE(FAILED) || !sandbox_keeps_disk(sandbox)))
        snapshots_sync_local(txn, sandbox, NULL, 0);
    /* For a wake that may follow in this transaction. */
    if (sandbox->reserved && sandbox->queued)
        quota_lock(txn->db, sandbox->organization_id.text);
    if (TAKE_AS(sandbox->reserved, false))
        node_release(txn, sandbox->node_id.text, sandbox->resources.memory_mib);
}

void sandbox_take_vmm(struct txn *txn, const struct sandbox *sandbox) {
    db_exec(txn->db,
            "UPDATE sandboxes s SET (vmm, kvm) = (n.vmm, n.kvm) FROM nodes n WHERE s.id = $1 AND n.id = $2",
            DB_TEXT(sandbox->id.text), DB_TEXT(sandbox->node_id.text));
}

void sandbox_fail(struct txn *txn, struct sandbox *sandbox, const char *code, const char *message) {
    /* It may quote a guest, and the database takes only UTF-8. */
    AUTO_FREE char *storable = text_printable(message);
    FORMAT(sandbox->failure_code, "%s", code);
    sandbox->store_at = sandbox_keeps_disk(sandbox) ? clock_now() : 0;
    db_exec(txn->db, "UPDATE sandboxes SET failure_message = $2 WHERE id = $1", DB_TEXT(sandbox->id.text),
            DB_TEXT(storable));
    sandbox_enter(txn, sandbox, STATE(FAILED));
}

void sandbox_announce(struct txn *txn, struct sandbox *sandbox, const char *type, Berth__Operation *operation,
                      const char *detail_json) {
    bool changed = TAKE_AS(sandbox->announced, sandbox->state) != sandbox->state;
    Berth__Event event = BERTH__EVENT__INIT;
    event.sandbox_id = sandbox->id.text;
    event.project_id = sandbox->project_id.text;
    event.version = ++sandbox->version;
    event.time = clock_now();
    event.state = sandbox->state;
    event.operation = operation;
    event.failure_code = sandbox->failure_code;
    event.type = (char *)(type ?: changed ? "state_changed" : "operation_ended");
    event.detail_json = (char *)detail_json;
    event.node_id = sandbox->reserved ? sandbox->node_id.text : "";
    event.generation = sandbox->generation;
    event.epoch = sandbox->epoch;
    event.auto_wake = sandbox->policy.auto_wake == TOGGLE(ON);
    outbox_add_event(txn, SUBJECT(SUBJECT_EVENT, sandbox->organization_id.text, sandbox->id.text), &event);
}

static void describe(struct txn *txn, const struct sandbox *sandbox, Berth__Assignment *assignment) {
    assignment->request_id = txn->request_id;
    assignment->sandbox_id = (char *)sandbox->id.text;
    assignment->generation = sandbox->generation;
    assignment->state = sandbox->state;
    assignment->step = sandbox->step;
    assignment->policy = (Berth__Policy *)&sandbox->policy;
    assignment->network_policy = sandbox->network_policy;
}

void sandbox_assign(struct txn *txn, struct sandbox *sandbox, Berth__Assignment *assignment) {
    sandbox->step++;
    describe(txn, sandbox, assignment);
    bytes_done(&sandbox->assignment);
    sandbox->assignment = pb_pack(&assignment->base);
    outbox_add(txn, SUBJECT(SUBJECT_ASSIGN, sandbox->node_id.text), &assignment->base);
}

void sandbox_assign_eviction(struct txn *txn, struct sandbox *sandbox) {
    sandbox_assign(txn, sandbox, ASSIGNMENT(EVICT, evict, PB_EMPTY));
}

void sandbox_ask(struct txn *txn, const struct sandbox *sandbox) {
    AUTO_PB Berth__Assignment *open =
        sandbox->assignment.size
            ? pb_unpack(&berth__assignment__descriptor, sandbox->assignment.data, sandbox->assignment.size)
            : NULL;
    Berth__Assignment query = BERTH__ASSIGNMENT__INIT;
    describe(txn, sandbox, &query);
    outbox_add(txn, SUBJECT(SUBJECT_ASSIGN, sandbox->node_id.text), open ? &open->base : &query.base);
}

void sandbox_tell(struct txn *txn, const struct sandbox *sandbox, const char *node_id, uint64_t generation,
                  uint64_t step, Berth__Assignment *assignment) {
    describe(txn, sandbox, assignment);
    assignment->generation = generation;
    assignment->step = step;
    outbox_add(txn, SUBJECT(SUBJECT_ASSIGN, node_id), &assignment->base);
}

void sandbox_evict(struct txn *txn, const struct sandbox *sandbox, const char *node_id, uint64_t generation) {
    sandbox_tell(txn, sandbox, node_id, generation, 0, ASSIGNMENT(EVICT, evict, PB_EMPTY));
}
