#include "uploads.h"

#include "base/text.h"
#include "collect.h"
#include "snapshots.h"

enum {
    FAMILY_PEERS_MAX = 4,
    PEERS_MAX = FAMILY_PEERS_MAX + 2
};

/* A base that has been collected gets a new id, so that its upload cannot meet the removal of the old one. */
static struct id hold_base(struct txn *txn, const char *base_id, const char *node_id) {
    AUTO_ROWS PGresult *rows =
        db_query(txn->db,
                 "INSERT INTO snapshots (id, image_id, node_id, state, origin, kind, sweeps, collect_at)"
                 " VALUES ($1, $2, $3, 'pending', 'base', 'full', 2, now() + interval '1 day')"
                 " ON CONFLICT (image_id) WHERE origin = 'base' AND state <> 'deleted'"
                 " DO UPDATE SET collect_at = excluded.collect_at RETURNING id",
                 DB_TEXT(id_new(SNAPSHOT_ID_PREFIX).text), DB_TEXT(base_id), DB_TEXT(node_id));
    return id_from(row_text(FIRST_ROW(rows), "id"));
}

/*
 * The sandbox's own newest, the one that it took before that position, and its family's newest. The lock
 * keeps each from being deleted until its needs are copied.
 */
static PGresult *select_peers(struct txn *txn, const struct sandbox *sandbox, int64_t position) {
    return db_query(
        txn->db,
        "SELECT id, image_id, manifest_sha256 FROM snapshots WHERE state = 'ready' AND id = ANY (ARRAY("
        "  SELECT id FROM snapshots WHERE family_id = $2 AND state = 'ready' AND manifest_sha256 IS NOT NULL"
        "  ORDER BY position DESC LIMIT $3) || $1::text || ("
        "  SELECT id FROM snapshots WHERE sandbox_id = $4 AND state = 'ready' AND manifest_sha256 IS NOT NULL"
        "  AND position < $5 ORDER BY position DESC LIMIT 1)) FOR SHARE SKIP LOCKED",
        DB_TEXT(sandbox->anchor_id.text), DB_TEXT(sandbox->family_id.text), DB_INT(FAMILY_PEERS_MAX),
        DB_TEXT(sandbox->id.text), DB_INT(position));
}

Berth__Upload *upload_plan(struct txn *txn, const struct sandbox *sandbox, const char *snapshot_id) {
    AUTO_ROWS PGresult *own =
        db_query(txn->db,
                 "SELECT position, kind, base_id, node_id,"
                 "  (SELECT micros(coalesce(completed_at, started_at)) FROM store_check) AS last_check"
                 " FROM snapshots WHERE id = $1 FOR UPDATE",
                 DB_TEXT(snapshot_id));
    struct row snapshot = FIRST_ROW(own);
    AUTO_ROWS PGresult *found = select_peers(txn, sandbox, row_int(snapshot, "position"));
    struct sha256 hashes[PEERS_MAX];
    Berth__Stored peers[PEERS_MAX], *peer_list[PEERS_MAX];
    char *peer_ids[PEERS_MAX];
    ROW_FOREACH (row, found) {
        int i = row.index;
        (void)row_copy_bytes(row, "manifest_sha256", &hashes[i], sizeof hashes[i]);
        peers[i] = stored_as(row_text(row, "image_id"), &hashes[i]);
        peer_list[i] = &peers[i];
        peer_ids[i] = row_text(row, "id");
    }

    struct id base = {0};
    if (streq(row_text(snapshot, "kind"), "full") && !row_is_null(snapshot, "base_id"))
        base = hold_base(txn, row_text(snapshot, "base_id"), row_text(snapshot, "node_id"));
    /* It keeps its own needs, since the node may still be following an earlier plan. */
    AUTO_FREE char *peer_array = id_array(peer_ids, PQntuples(found));
    db_exec(txn->db,
            "UPDATE snapshots SET sweeps = 2, needs = ARRAY(SELECT unnest(needs) FROM snapshots"
            "  WHERE id = ANY ($2) OR id = $1 UNION SELECT $1 UNION SELECT $3 WHERE $3 <> '') WHERE id = $1",
            DB_TEXT(snapshot_id), DB_TEXT(peer_array), DB_TEXT(base.text));

    Berth__Upload upload = BERTH__UPLOAD__INIT;
    upload.image_id = (char *)snapshot_id;
    upload.base_id = base.text;
    upload.check = row_int(snapshot, "last_check");
    upload.peers = peer_list;
    upload.n_peers = PQntuples(found);
    return pb_copy(&upload.base);
}

/* A receipt can only narrow what the upload was allowed to use. */
static bool take_receipt(struct txn *txn, const struct sandbox *sandbox, const Berth__Receipt *receipt) {
    const Berth__Stored *stored = receipt->stored;
    if (!stored || !id_valid(stored->id, SNAPSHOT_ID_PREFIX) ||
        stored->manifest_sha256.len != sizeof(struct sha256))
        return false;
    AUTO_FREE char *needs = id_array(receipt->needs, receipt->n_needs);
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "UPDATE snapshots SET manifest_sha256 = $3, stored_bytes = $4, sweeps = 1, needs = array_append($5, id)"
        " WHERE id = $1 AND sandbox_id = $2 AND state <> 'deleted' AND sweeps = 2 AND needs @> $5"
        " RETURNING (SELECT needs FROM snapshots WHERE id = $1) AS planned",
        DB_TEXT(stored->id), DB_TEXT(sandbox->id.text),
        DB_BYTES(stored->manifest_sha256.data, stored->manifest_sha256.len),
        DB_INT(receipt->stored_bytes & INT64_MAX), DB_TEXT(needs));
    /* A peer that was deleted during the upload may have been kept for it alone. */
    if (row_exists(FIRST_ROW(rows)))
        collect_review(txn, row_text(FIRST_ROW(rows), "planned"));
    return row_exists(FIRST_ROW(rows));
}

bool upload_confirm(struct txn *txn, const struct sandbox *sandbox, const char *snapshot_id,
                    const Berth__Outcome *outcome) {
    bool confirmed = false;
    for (size_t i = 0; i < outcome->n_receipts; i++)
        if (take_receipt(txn, sandbox, outcome->receipts[i]))
            confirmed |= streq(outcome->receipts[i]->stored->id, snapshot_id);
    return confirmed;
}

struct id upload_next(struct txn *txn, const struct sandbox *sandbox, const char *node_id,
                      enum upload_scope scope) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "SELECT id FROM snapshots WHERE sandbox_id = $1 AND node_id = $2 AND state IN ('ready', 'away')"
        " AND manifest_sha256 IS NULL AND (origin = 'crash' OR (origin = 'request' AND $3))"
        " ORDER BY position LIMIT 1 FOR UPDATE",
        DB_TEXT(sandbox->id.text), DB_TEXT(node_id), DB_BOOL(scope == UPLOAD_ALL));
    return id_from(row_text(FIRST_ROW(rows), "id"));
}
