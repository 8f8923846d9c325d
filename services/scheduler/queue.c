#include "queue.h"

#include "base/fs.h"
#include "base/text.h"
#include "loads.h"
#include "model/wire_error.h"
#include "nodes.h"
#include "quotas.h"

enum {
    /* Of one organization. */
    WAITING_MAX = 10000,
    LANES_EACH = 8,
    LANES_TRIED = 256
};

/* A drain's moves wait behind nothing else, and not for the quota. */
#define MOVE_MARK "move "

static struct path lane_of(const struct wish *wish) {
    const struct demand *demand = &wish->demand;
    return path_of("%s%s %jd %d %s %s", wish->moves ? MOVE_MARK : "", wish->organization_id,
                   (intmax_t)demand->memory_mib, demand->require_kvm,
                   demand->only_there ? demand->node_id : "", demand->platform ?: "");
}

static int take_room(struct db *db, const struct wish *wish, struct id *node_id, struct error *err) {
    if (!wish->moves && quota_claim(db, wish->organization_id,
                                    (struct claim){.memory_mib = wish->demand.memory_mib}, err) < 0)
        return err->code;
    return node_reserve(db, wish->demand, node_id, err);
}

int queue_find_room(struct txn *txn, const struct wish *wish, struct id *node_id, struct error *err) {
    if (!wish->queue_ms)
        return take_room(txn->db, wish, node_id, err);
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "SELECT EXISTS (SELECT FROM waiting WHERE lane = $2) AS behind, (SELECT count(*) FROM waiting WHERE organization_id = $1) AS waiting,"
        "  $3 > least(max_memory_mib, (SELECT max(memory_mib) FROM nodes)) AS too_large FROM organizations WHERE id = $1",
        DB_TEXT(wish->organization_id), DB_TEXT(lane_of(wish).text), DB_INT(wish->demand.memory_mib));
    struct row row = FIRST_ROW(rows);
    if (!row_bool(row, "behind") || row_bool(row, "too_large")) {
        int r = take_room(txn->db, wish, node_id, err);
        if ((r != ERR_CAPACITY_UNAVAILABLE && r != ERR_QUOTA_EXCEEDED) || row_bool(row, "too_large"))
            return r;
        /* For room that a transaction is just now giving back. */
        txn_follow_up(txn, queue_admit, "queue");
    }
    if (row_int(row, "waiting") >= WAITING_MAX)
        return error_set(err, ERR_RATE_LIMITED, "%d of the organization's sandboxes already wait for room",
                         WAITING_MAX);
    return QUEUE_MUST_WAIT;
}

void queue_join(struct txn *txn, struct sandbox *sandbox, const struct wish *wish,
                const struct snapshot *snapshot, bool boot) {
    const struct snapshot *from = snapshot ?: &(struct snapshot){0};
    sandbox->working_id = from->durable ? from->id : id_from("");
    db_exec(
        txn->db,
        "INSERT INTO waiting (sandbox_id, organization_id, lane, deadline, boot, snapshot_id, image_id, node_id, platform, manifest_sha256)"
        " VALUES ($1, $2, $3, now() + $4 * interval '1 ms', $5, $6, nullif($7, ''), $8, $9, $10)",
        DB_TEXT(sandbox->id.text), DB_TEXT(wish->organization_id), DB_TEXT(lane_of(wish).text),
        DB_INT(wish->queue_ms), DB_BOOL(boot), DB_TEXT(from->id.text), DB_TEXT(from->image_id.text),
        DB_TEXT(from->node_id.text), DB_TEXT(from->platform),
        DB_BYTES(from->durable ? &from->manifest_sha256 : NULL, sizeof from->manifest_sha256));
}

bool queue_leave(struct txn *txn, const struct sandbox *sandbox) {
    AUTO_ROWS PGresult *rows =
        sandbox->reserved ? NULL
                          : db_query(txn->db, "DELETE FROM waiting WHERE sandbox_id = $1 RETURNING 1",
                                     DB_TEXT(sandbox->id.text));
    return row_exists(FIRST_ROW(rows));
}

/* The row, read after the sandbox's lock was taken; none if another has that, it is troubled, or it no longer
 * waits. */
static PGresult *lock_waiter(struct txn *txn, const char *id, struct sandbox *sandbox) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "SELECT " SANDBOX_COLUMNS " FROM sandboxes WHERE id = $1 AND " UNTROUBLED " FOR UPDATE SKIP LOCKED",
        DB_TEXT(id));
    return sandbox_take_for_repair(txn, FIRST_ROW(rows), sandbox)
               ? db_query(
                     txn->db,
                     "SELECT lane, boot, snapshot_id, image_id, node_id, platform, manifest_sha256, deadline < now() AS expired"
                     " FROM waiting WHERE sandbox_id = $1",
                     DB_TEXT(id))
               : NULL;
}

static bool admit(struct txn *txn, const char *id) {
    AUTO_SANDBOX sandbox = {0};
    AUTO_ROWS PGresult *rows = lock_waiter(txn, id, &sandbox);
    struct row row = FIRST_ROW(rows);
    if (!row_exists(row))
        return false;
    struct snapshot stored = {.id = id_from(row_text(row, "snapshot_id")),
                              .image_id = id_from(row_text(row, "image_id")),
                              .node_id = id_from(row_text(row, "node_id"))};
    stored.durable =
        row_copy_bytes(row, "manifest_sha256", &stored.manifest_sha256, sizeof stored.manifest_sha256);
    FORMAT(stored.platform, "%s", row_text(row, "platform"));
    const struct snapshot *snapshot = *stored.image_id.text ? &stored : NULL;
    bool boot = row_bool(row, "boot");
    struct wish wish = {sandbox.organization_id.text, demand_of(&sandbox, snapshot, boot),
                        .moves = skip_prefix(row_text(row, "lane"), MOVE_MARK)};
    if (take_room(txn->db, &wish, &sandbox.node_id, &(struct error){0}) < 0)
        return false;
    (void)queue_leave(txn, &sandbox);
    sandbox.reserved = true;
    AUTO_PB Berth__Operation *operation = operation_proceed(txn, &sandbox);
    load_begin(txn, &sandbox, snapshot, boot);
    sandbox_take_vmm(txn, &sandbox);
    if (sandbox.announced != sandbox.state)
        sandbox_announce(txn, &sandbox, NULL, operation, NULL);
    sandbox_store(txn, &sandbox);
    return true;
}

void queue_admit(struct txn *txn, void *unused) {
    /* One at a time, so that each sees what the last has given out. */
    db_exec(txn->db, "SELECT pg_advisory_xact_lock(1) WHERE EXISTS (SELECT FROM waiting)");
    /* The first of each lane, by one step through the index each. */
    AUTO_ROWS PGresult *heads = db_query(
        txn->db,
        "WITH RECURSIVE heads AS ((SELECT lane, position, sandbox_id, organization_id FROM waiting ORDER BY lane, position LIMIT 1)"
        "  UNION ALL SELECT w.* FROM heads h, LATERAL (SELECT lane, position, sandbox_id, organization_id FROM waiting"
        "    WHERE lane > h.lane ORDER BY lane, position LIMIT 1) w),"
        " ranked AS (SELECT *, row_number() OVER (PARTITION BY organization_id ORDER BY position) AS rank FROM heads)"
        " SELECT sandbox_id FROM ranked r"
        " ORDER BY (rank - 1) / $1, (SELECT sum(memory_mib) FROM usage_parts WHERE organization_id = r.organization_id), position LIMIT $2",
        DB_INT(LANES_EACH), DB_INT(LANES_TRIED));
    ROW_FOREACH (row, heads) {
        if (admit(txn, row_text(row, "sandbox_id"))) {
            txn_follow_up(txn, queue_admit, "queue");
            return;
        }
    }
}

bool queue_expire_one(struct txn *txn) {
    static const struct error NO_ROOM = {
        ERR_CAPACITY_UNAVAILABLE, "no room came free, on a node and in the quota, within queue_timeout"};
    AUTO_ROWS PGresult *due =
        db_query(txn->db, "SELECT sandbox_id FROM waiting WHERE deadline < now()"
                          " AND (SELECT " UNTROUBLED
                          " FROM sandboxes WHERE id = sandbox_id) ORDER BY deadline LIMIT 1");
    AUTO_SANDBOX sandbox = {0};
    AUTO_ROWS PGresult *rows = row_exists(FIRST_ROW(due))
                                   ? lock_waiter(txn, row_text(FIRST_ROW(due), "sandbox_id"), &sandbox)
                                   : NULL;
    if (!row_bool(FIRST_ROW(rows), "expired"))
        return false;
    (void)queue_leave(txn, &sandbox);
    if (sandbox.state == STATE(CREATING))
        sandbox_fail(txn, &sandbox, "capacity_unavailable", NO_ROOM.message);
    operation_end(txn, &sandbox, "expired", &NO_ROOM, NULL);
    operations_advance(txn, &sandbox);
    sandbox_store(txn, &sandbox);
    return true;
}
