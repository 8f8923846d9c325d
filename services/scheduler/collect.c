#include "collect.h"

#include "base/log.h"
#include "base/text.h"
#include "db/node.h"
#include "releases.h"
#include "snapshots.h"
#include "subjects.h"

enum {
    PERIOD_MS = 1000,
    BATCH = 16,
    ANSWER_MS = 20000
};

static struct watch timer;
/* The snapshots that berth-volume is being asked to remove. */
static struct strings batch;
/* The round took as many due rows as it may, whether or not they were still needed. */
static bool more;

#define UNNEEDED "NOT EXISTS (SELECT FROM snapshots other WHERE other.needs @> ARRAY[snapshots.id])"

void collect_review(struct txn *txn, const char *ids) {
    db_exec(txn->db,
            "UPDATE snapshots SET collect_at = now() WHERE id IN ("
            "  SELECT id FROM snapshots WHERE id = ANY ($1) AND state = 'deleted' FOR UPDATE SKIP LOCKED)",
            DB_TEXT(ids));
}

/* A deleted snapshot lets go of what it needs once it is no sandbox's last durable state. */
static void release_deleted(struct txn *txn) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "WITH free AS (SELECT id, needs FROM snapshots k WHERE state = 'deleted' AND needs <> '{}'"
        "    AND NOT EXISTS (SELECT FROM sandboxes WHERE anchor_id = k.id)"
        "    AND NOT EXISTS (SELECT FROM sandboxes WHERE working_id = k.id) LIMIT 256 FOR UPDATE SKIP LOCKED)"
        " UPDATE snapshots k SET needs = '{}', collect_at = now() FROM free WHERE k.id = free.id"
        " RETURNING node_id, image_id, free.needs, EXISTS (SELECT FROM snapshots twin WHERE twin.needs @> ARRAY[k.image_id]"
        "    AND twin.image_id = k.image_id AND twin.id NOT IN (SELECT id FROM free)) AS has_twin");
    ROW_FOREACH (row, rows) {
        if (!row_bool(row, "has_twin"))
            snapshot_discard_from_node(txn, row_text(row, "node_id"), row_text(row, "image_id"));
        collect_review(txn, row_text(row, "needs"));
    }
}

static void choose(struct txn *txn, void *ctx) {
    /* One scheduler at a time, or one could put a row off for an hour just as another frees it. */
    AUTO_ROWS PGresult *turn = db_query(txn->db, "SELECT pg_try_advisory_xact_lock(4) AS taken");
    if (!row_bool(FIRST_ROW(turn), "taken"))
        return;
    releases_collect(txn);
    release_deleted(txn);
    /* A base stays for a day after its last upload began. That upload also moves the time, so this cannot
     * overtake it. */
    db_exec(txn->db, "UPDATE snapshots SET state = 'deleted' WHERE origin = 'base' AND state <> 'deleted'"
                     " AND collect_at < now() AND " UNNEEDED);
    /* Those that only repeated another have no objects. */
    db_exec(
        txn->db,
        "DELETE FROM snapshots WHERE id IN (SELECT id FROM snapshots WHERE state = 'deleted' AND sweeps = 0"
        " AND needs = '{}' AND manifest_sha256 IS NOT NULL FOR UPDATE SKIP LOCKED)");
    /* A batch that fails is scattered, so that one object which cannot be removed keeps no others. */
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "UPDATE snapshots SET collect_at = now() + CASE WHEN " UNNEEDED
        " THEN interval '20 s' * (1 + random()) ELSE interval '1 h' END"
        " WHERE id IN (SELECT id FROM snapshots WHERE state = 'deleted' AND sweeps > 0 AND needs = '{}'"
        "   AND collect_at <= now() ORDER BY collect_at LIMIT $1 FOR UPDATE SKIP LOCKED)"
        " RETURNING id, " UNNEEDED " AS unneeded",
        DB_INT(BATCH));
    more = PQntuples(rows) == BATCH;
    ROW_FOREACH (row, rows)
        if (row_bool(row, "unneeded"))
            strings_add(&batch, "%s", row_text(row, "id"));
}

/* Of the snapshot `k`: for how long it has been swept with its node, if it has one, heard without a break. */
#define QUIET                                                                                                \
    "now() - greatest(coalesce(k.swept_at, now()), (SELECT heard_since FROM nodes WHERE id = k.node_id))"

/*
 * An upload that was not seen to end may go on, or only begin, whenever its node comes back. So its objects
 * are removed again and again, ever less often, until that node has had an hour and has nothing left to do.
 */
static void note_swept(struct txn *txn, void *ctx) {
    AUTO_FREE char *ids = id_array(batch.items, batch.count);
    db_exec(txn->db,
            "DELETE FROM snapshots k WHERE id = ANY ($1) AND (manifest_sha256 IS NOT NULL OR (" QUIET
            " > '1 h'"
            " AND (node_id IS NULL OR node_id IN (SELECT id FROM nodes WHERE NOT " NODE_IS_SILENT "))"
            " AND NOT EXISTS (SELECT FROM strays WHERE sandbox_id = k.sandbox_id AND node_id = k.node_id)"
            " AND NOT EXISTS (SELECT FROM operations WHERE sandbox_id = k.sandbox_id AND completed_at IS NULL"
            "   AND kind = 'adopt_sandbox')))",
            DB_TEXT(ids));
    db_exec(txn->db,
            "UPDATE snapshots k SET swept_at = coalesce(swept_at, now()),"
            " collect_at = now() + least(greatest(" QUIET ", '5 s'), '1 day') WHERE id = ANY ($1)",
            DB_TEXT(ids));
}

void collect_after_absence(struct txn *txn, void *node_id) {
    db_exec(
        txn->db,
        "UPDATE snapshots SET collect_at = now() WHERE id IN (SELECT id FROM snapshots WHERE state = 'deleted'"
        " AND swept_at IS NOT NULL AND node_id = $1 FOR UPDATE SKIP LOCKED)",
        DB_TEXT(node_id));
}

static void on_due(void *ctx);

static void rest(void *ctx, const struct error *err) {
    if (err)
        log_warning("collecting snapshots: %s", err->message);
    watch_after(&timer, TAKE_AS(more, false) && !err ? 0 : PERIOD_MS, on_due, NULL);
    strings_done(&batch);
}

static void on_answer(void *ctx, const struct bus_message *message, const struct error *failure) {
    AUTO_PB Berth__TransferReply *reply =
        message ? pb_unpack(&berth__transfer_reply__descriptor, message->data, message->size) : NULL;
    struct error err;
    if (reply && !reply->error)
        txn_run(note_swept, rest, NULL);
    else if (error_set(&err, -EIO, "%s", reply ? reply->error->message : "no berth-volume answered") < 0)
        rest(NULL, &err);
}

static void on_chosen(void *ctx, const struct error *err) {
    Berth__Collect request = BERTH__COLLECT__INIT;
    request.ids = batch.items;
    request.n_ids = batch.count;
    if (err || batch.count == 0)
        rest(NULL, err);
    else
        bus_request(SUBJECT_COLLECT, &request.base, ANSWER_MS, on_answer, NULL);
}

static void on_due(void *ctx) {
    if (bus_connected())
        txn_run(choose, on_chosen, NULL);
    else
        rest(NULL, NULL);
}

void collect_start(void) {
    rest(NULL, NULL);
}
