#include "heartbeats.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "collect.h"
#include "crypto/crypto.h"
#include "losses.h"
#include "model/spec.h"
#include "pools.h"
#include "reports.h"
#include "strays.h"
#include "subjects.h"
#include "topology.h"
#include "json/json.h"

enum {
    PLAN_MS = 1000,
    PLANS_KEPT = 8
};

struct job {
    Berth__Heartbeat *heartbeat;
    struct id node_id;
    struct subject reply;
    Berth__NodePlan *plan;
    bool made_plan, agrees, is_new;
    /* Those of the inventory that have no row, and one of them. */
    int64_t unknown_count;
    struct id unknown_id;
    /* See NodePlan. */
    struct id pool_owner;
};

/* Nodes of one platform get the same plan, which takes many queries to make. */
static struct plan {
    struct sha256 platform;
    Berth__NodePlan *plan;
    int64_t made_at;
} plans[PLANS_KEPT];

/* That platform's, or else the oldest. */
static struct plan *plan_of(struct sha256 platform) {
    struct plan *oldest = plans;
    for (struct plan *at = plans; at < plans + PLANS_KEPT; at++) {
        if (memcmp(&at->platform, &platform, sizeof platform) == 0)
            return at;
        oldest = at->made_at < oldest->made_at ? at : oldest;
    }
    pb_free(oldest->plan);
    *oldest = (struct plan){platform};
    return oldest;
}

#define PLAN_OF(job) plan_of(sha256((job)->heartbeat->platform, strlen((job)->heartbeat->platform)))

/* They are not ended, since this database may be the wrong one. */
static void count_unknown(struct txn *txn, struct job *job, const char *held_json) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "SELECT count(*) AS count, min(held_id) AS id FROM jsonb_to_recordset($1) AS h (held_id text)"
        " WHERE NOT EXISTS (SELECT FROM sandboxes s WHERE s.id = held_id)",
        DB_TEXT(held_json));
    job->unknown_count = row_int(FIRST_ROW(rows), "count");
    job->unknown_id = id_from(row_text(FIRST_ROW(rows), "id"));
}

/* A pool is known by its key, so another node that has this key and these sandboxes is this one, renamed. */
static void find_pool_owner(struct txn *txn, struct job *job, const char *held_json) {
    ProtobufCBinaryData key = job->heartbeat->public_key;
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "SELECT n.id FROM nodes n, jsonb_to_recordset($3) AS h (held_id text) WHERE n.id <> $1 AND public_key = $2"
        " AND (EXISTS (SELECT FROM sandboxes WHERE id = held_id AND node_id = n.id AND state <> 'deleted')"
        "  OR EXISTS (SELECT FROM strays WHERE sandbox_id = held_id AND node_id = n.id)) LIMIT 1",
        DB_TEXT(job->node_id.text), DB_BYTES(key.data, key.len), DB_TEXT(held_json));
    job->pool_owner = id_from(row_text(FIRST_ROW(rows), "id"));
}

/*
 * An inventory may be older than the record, so a difference changes no row. It only makes the
 * scheduler ask, and the node's answer is ordered after whatever it said before. True if there is none.
 */
static bool compare_inventory(struct txn *txn, struct job *job) {
    const char *node_id = job->node_id.text;
    const Berth__Inventory *inventory = job->heartbeat->inventory;
    AUTO_BUFFER struct evbuffer *list = checked(evbuffer_new());
    for (size_t i = 0; i < inventory->n_sandboxes; i++) {
        const Berth__Report *held = inventory->sandboxes[i];
        if (id_valid(held->sandbox_id, "sbx_") && held->generation <= INT64_MAX)
            (void)evbuffer_add_printf(
                list,
                "%s{\"held_id\":\"%s\",\"held_generation\":%ju,\"held_state\":\"%s\",\"held_revision\":%jd}",
                evbuffer_get_length(list) ? "," : "", held->sandbox_id, (uintmax_t)held->generation,
                STATE_NAME(held->state), (intmax_t)held->revision);
    }
    AUTO_FREE char *json =
        xasprintf("[%.*s]", (int)evbuffer_get_length(list), (const char *)evbuffer_pullup(list, -1) ?: "");
    find_pool_owner(txn, job, json);
    if (*job->pool_owner.text)
        return false;
    count_unknown(txn, job, json);
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "WITH held AS (SELECT * FROM jsonb_to_recordset($2) "
        "  AS h (held_id text, held_generation bigint, held_state text, held_revision bigint))"
        " SELECT " SANDBOX_COLUMNS
        ", held.*, id IN (SELECT sandbox_id FROM strays WHERE node_id = $1) AS is_stray FROM sandboxes JOIN held ON id = held_id"
        "  WHERE node_id <> $1 OR generation <> held_generation OR state <> held_state OR revision <> held_revision"
        " UNION ALL SELECT " SANDBOX_COLUMNS ", NULL, NULL, NULL, NULL, false FROM sandboxes"
        "  WHERE node_id = $1 AND reserved AND id NOT IN (SELECT held_id FROM held)",
        DB_TEXT(node_id), DB_TEXT(json));
    ROW_FOREACH (row, rows) {
        AUTO_SANDBOX sandbox = {0};
        (void)sandbox_from_row(row, &sandbox);
        struct standing held = {state_from_name(row_text(row, "held_state")),
                                row_int(row, "held_generation")};
        /* As of the same moment as the row, since an adoption changes both. */
        if (row_bool(row, "is_stray"))
            continue;
        if (sandbox_verdict(&sandbox, node_id, held) == VERDICT_UNWANTED)
            stray_suspect(txn, &sandbox, node_id, held.generation);
        else if (streq(sandbox.node_id.text, node_id) &&
                 (sandbox.reserved || sandbox.state == STATE(FAILED) || sandbox.assignment.size))
            sandbox_ask(txn, &sandbox);
    }
    return PQntuples(rows) == 0;
}

static void record(struct txn *txn, void *arg) {
    struct job *job = arg;
    const Berth__Heartbeat *beat = job->heartbeat;
    job->agrees = beat->inventory && compare_inventory(txn, job);
    if (*job->pool_owner.text)
        return;
    if ((job->made_plan = !job->plan))
        job->plan = pools_plan(txn, beat->platform);
    AUTO_JSON json_t *held = json_pack("[oo]", json_texts(beat->warm, beat->n_warm),
                                       json_texts(beat->templates, beat->n_templates));
    AUTO_FREE char *held_text = json_line(held);
    /* Last, because creates wait for this row. The next beat makes up for a commit that is lost. */
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "INSERT INTO nodes AS n (id, memory_mib, capacity_mib, max_sandboxes, vmm, kvm, public_key, pressure, platform, seen_at, durable_interval_ms, warm, templates)"
        " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, now(), $13, ARRAY(SELECT json_array_elements_text($11::json -> 0)),"
        "  ARRAY(SELECT json_array_elements_text($11::json -> 1))) ON CONFLICT (id) DO UPDATE SET"
        " (memory_mib, capacity_mib, max_sandboxes, vmm, kvm, public_key, pressure, platform, seen_at, durable_interval_ms, warm, templates) ="
        " ($2, $3, $4, $5, $6, $7, $8, $9, now(), $13, excluded.warm, excluded.templates),"
        " closed_until = CASE WHEN $10 THEN '-infinity' ELSE n.closed_until END,"
        " heard_since = CASE WHEN n.seen_at < now() - make_interval(secs => $12) THEN now() ELSE n.heard_since END,"
        " lost_at = NULL, mode = CASE WHEN n.mode = 'removed' THEN 'cordoned' ELSE n.mode END"
        " RETURNING heard_since = now() AS is_new, set_config('synchronous_commit', 'off', true)",
        DB_TEXT(job->node_id.text), DB_INT(beat->memory_mib), DB_INT(beat->capacity_mib),
        DB_INT(beat->max_sandboxes), DB_TEXT(beat->vmm), DB_BOOL(beat->kvm),
        DB_BYTES(beat->public_key.data, beat->public_key.len), DB_TEXT(beat->pressure),
        DB_TEXT(beat->platform), DB_BOOL(beat->first), DB_TEXT(held_text), DB_INT(node_break_s()),
        DB_INT(beat->durable_interval_ms));
    job->is_new = row_bool(FIRST_ROW(rows), "is_new");
    if (job->is_new)
        txn_follow_up(txn, collect_after_absence, job->node_id.text);
}

/* A node that gets no answer tries again, with its inventory. */
static void on_recorded(void *arg, const struct error *err) {
    AUTO_FREE struct job *job = arg;
    if (err) {
        log_warning("heartbeat of node %s: %s", job->node_id.text, err->message);
    } else if (*job->pool_owner.text) {
        Berth__NodePlan refusal = BERTH__NODE_PLAN__INIT;
        refusal.pool_owner = job->pool_owner.text;
        (void)bus_publish(job->reply.text, NULL, &refusal.base);
    } else if (job->heartbeat->inventory || !job->is_new) {
        job->plan->inventory_agrees = job->agrees;
        (void)bus_publish(job->reply.text, NULL, &job->plan->base);
    }
    if (job->unknown_count)
        log_warning(
            "node %s holds sandboxes that the database does not know, which are kept: %jd, such as %s",
            job->node_id.text, (intmax_t)job->unknown_count, job->unknown_id.text);
    if (!err && job->made_plan) {
        struct plan *kept = PLAN_OF(job);
        pb_free(TAKE_AS(kept->plan, TAKE(job->plan)));
        kept->made_at = clock_monotonic_ms();
    }
    pb_free(job->heartbeat);
    pb_free(job->plan);
}

static void dispatch_node(void *ctx, const struct bus_message *message) {
    const char *node_id = subject_tail(message->subject);
    AUTO_PB Berth__Heartbeat *heartbeat =
        pb_unpack(&berth__heartbeat__descriptor, message->data, message->size);
    if (!heartbeat || !node_id_valid(node_id) || heartbeat->public_key.len != SEAL_KEY_SIZE ||
        !skip_prefix(message->reply, SUBJECT(SUBJECT_INBOX, "node", ""))) {
        log_warning("dropped a malformed heartbeat on %s", message->subject);
        return;
    }
    struct job *job = NEW(struct job);
    *job = (struct job){
        .heartbeat = TAKE(heartbeat), .node_id = id_from(node_id), .reply = subject_of("%s", message->reply)};
    const struct plan *kept = PLAN_OF(job);
    if (kept->plan && clock_monotonic_ms() - kept->made_at < PLAN_MS)
        job->plan = pb_copy(&kept->plan->base);
    if (job->heartbeat->inventory)
        topology_add_node(node_id);
    txn_run(record, on_recorded, job);
}

int heartbeats_listen(struct error *err) {
    return bus_subscribe(SUBJECT(SUBJECT_HEARTBEAT, "*"), SCHEDULER_GROUP, dispatch_node, NULL, err);
}
