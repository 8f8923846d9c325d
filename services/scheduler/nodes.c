#include "nodes.h"

#include "base/log.h"
#include "base/text.h"
#include "crypto/crypto.h"
#include "model/spec.h"
#include "model/wire_error.h"
#include "node.pb-c.h"
#include "pools.h"
#include "reports.h"
#include "subjects.h"
#include "topology.h"
#include "json/json.h"

enum {
    RESERVE_ATTEMPTS = 16
};

struct job {
    Berth__Heartbeat *heartbeat;
    struct id node_id;
    struct subject reply;
    Berth__NodePlan *plan;
};

int node_reserve(struct db *db, struct demand demand, struct id *node_id, struct error *err) {
    for (int attempt = 0; attempt < RESERVE_ATTEMPTS; attempt++) {
        /* Long enough to outlast a restart of the node agent, the bus or the database. */
        AUTO_ROWS PGresult *rows = db_query(
            db,
            "SELECT id, memory_mib, capacity_mib, used_mib, max_sandboxes, used_sandboxes, kvm, platform,"
            "  CASE WHEN closed_until > now() THEN 'it is shutting down' ELSE pressure END AS pressure,"
            "  $1 = ANY (warm) AS warm, $2 = ANY (templates) AS has_template"
            " FROM nodes WHERE seen_at > now() - interval '30 s'",
            DB_TEXT(demand.stock.text), DB_TEXT(demand.digest));
        AUTO_FREE struct candidate *nodes = xcalloc(PQntuples(rows), sizeof *nodes);
        ROW_FOREACH (row, rows)
            nodes[row.index] = (struct candidate){row_text(row, "id"),
                                                  row_text(row, "pressure"),
                                                  row_int(row, "memory_mib"),
                                                  row_int(row, "capacity_mib"),
                                                  row_int(row, "used_mib"),
                                                  row_int(row, "max_sandboxes"),
                                                  row_int(row, "used_sandboxes"),
                                                  row_text(row, "platform"),
                                                  row_bool(row, "kvm"),
                                                  row_bool(row, "warm"),
                                                  row_bool(row, "has_template")};
        int chosen = placement_choose(nodes, PQntuples(rows), demand, err);
        if (chosen < 0)
            return chosen;
        AUTO_ROWS PGresult *taken = db_query(
            db,
            "UPDATE nodes SET used_mib = used_mib + $2, used_sandboxes = used_sandboxes + 1,"
            "  warm = coalesce(warm[:array_position(warm, $3) - 1] || warm[array_position(warm, $3) + 1:], warm)"
            " WHERE id = $1 AND used_mib + $2 <= capacity_mib AND used_sandboxes < max_sandboxes RETURNING id",
            DB_TEXT(nodes[chosen].id), DB_INT(demand.memory_mib), DB_TEXT(demand.stock.text));
        if (row_exists(FIRST_ROW(taken))) {
            *node_id = id_from(nodes[chosen].id);
            return 0;
        }
    }
    return error_set(err, ERR_CAPACITY_UNAVAILABLE, "other sandboxes took the last room");
}

/*
 * An inventory may be older than the record, so a difference changes no row. It only makes the
 * scheduler ask, and the node's answer is ordered after whatever it said before.
 */
static void compare_inventory(struct txn *txn, const char *node_id, const Berth__Inventory *inventory) {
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
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "WITH held AS (SELECT * FROM jsonb_to_recordset($2) "
        "  AS h (held_id text, held_generation bigint, held_state text, held_revision bigint))"
        " SELECT " SANDBOX_COLUMNS ", held.* FROM sandboxes JOIN held ON id = held_id"
        "  WHERE node_id <> $1 OR generation <> held_generation OR state <> held_state OR revision <> held_revision"
        " UNION ALL SELECT " SANDBOX_COLUMNS ", NULL, NULL, NULL, NULL FROM sandboxes"
        "  WHERE node_id = $1 AND reserved AND id NOT IN (SELECT held_id FROM held)",
        DB_TEXT(node_id), DB_TEXT(json));
    ROW_FOREACH (row, rows) {
        AUTO_SANDBOX sandbox = {0};
        (void)sandbox_from_row(row, &sandbox);
        struct standing held = {state_from_name(row_text(row, "held_state")),
                                row_int(row, "held_generation")};
        if (sandbox_verdict(&sandbox, node_id, held) == VERDICT_EVICT)
            sandbox_evict(txn, &sandbox, node_id, held.generation);
        else if (streq(sandbox.node_id.text, node_id) &&
                 (sandbox.reserved || sandbox.state == STATE(FAILED) || sandbox.assignment.size))
            sandbox_ask(txn, &sandbox);
    }
}

static void record(struct txn *txn, void *arg) {
    struct job *job = arg;
    const Berth__Heartbeat *beat = job->heartbeat;
    if (beat->inventory)
        compare_inventory(txn, job->node_id.text, beat->inventory);
    job->plan = pools_plan(txn, beat->platform);
    AUTO_JSON json_t *held = json_pack("[oo]", json_texts(beat->warm, beat->n_warm),
                                       json_texts(beat->templates, beat->n_templates));
    AUTO_FREE char *held_text = json_line(held);
    /* Last, because creates wait for this row. */
    db_exec(
        txn->db,
        "INSERT INTO nodes (id, memory_mib, capacity_mib, max_sandboxes, vmm, kvm, public_key, pressure, platform, seen_at, warm, templates)"
        " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, now(), ARRAY(SELECT json_array_elements_text($11::json -> 0)),"
        "  ARRAY(SELECT json_array_elements_text($11::json -> 1))) ON CONFLICT (id) DO UPDATE SET"
        " (memory_mib, capacity_mib, max_sandboxes, vmm, kvm, public_key, pressure, platform, seen_at, warm, templates, closed_until) ="
        " ($2, $3, $4, $5, $6, $7, $8, $9, now(), excluded.warm, excluded.templates, CASE WHEN $10 THEN '-infinity' ELSE nodes.closed_until END)",
        DB_TEXT(job->node_id.text), DB_INT(beat->memory_mib), DB_INT(beat->capacity_mib),
        DB_INT(beat->max_sandboxes), DB_TEXT(beat->vmm), DB_BOOL(beat->kvm),
        DB_BYTES(beat->public_key.data, beat->public_key.len), DB_TEXT(beat->pressure),
        DB_TEXT(beat->platform), DB_BOOL(beat->first), DB_TEXT(held_text));
}

/* A node that gets no answer tries again, with its inventory. */
static void on_recorded(void *arg, const struct error *err) {
    AUTO_FREE struct job *job = arg;
    if (err)
        log_warning("heartbeat of node %s: %s", job->node_id.text, err->message);
    else
        (void)bus_publish(job->reply.text, NULL, &job->plan->base);
    pb_free(job->heartbeat);
    pb_free(job->plan);
}

static void on_consumer_ready(void *job, const struct error *err) {
    if (err)
        on_recorded(job, err);
    else
        txn_run(record, on_recorded, job);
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
    if (job->heartbeat->inventory)
        topology_ensure_node(node_id, on_consumer_ready, job);
    else
        on_consumer_ready(job, NULL);
}

int nodes_listen(struct error *err) {
    return bus_subscribe(SUBJECT(SUBJECT_HEARTBEAT, "*"), SCHEDULER_GROUP, dispatch_node, NULL, err);
}
