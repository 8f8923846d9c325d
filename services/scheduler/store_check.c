#include "store_check.h"

#include "base/text.h"
#include "crypto/crypto.h"
#include "db/node.h"
#include "model/spec.h"
#include "model/wire_error.h"
#include "sandboxes.h"
#include "subjects.h"

/* `failure` may be NULL. */
static void complete(struct txn *txn, const char *failure) {
    db_exec(txn->db, "UPDATE store_check SET completed_at = now(), failure = $1", DB_TEXT(failure));
    /* Or that node would go on being given the organization's key. */
    db_exec(txn->db,
            "UPDATE store_check_items SET node_id = NULL WHERE result IS NULL AND node_id IS NOT NULL");
}

/* When it began, which names it; 0 if none is in progress. */
static int64_t lock_check(struct txn *txn) {
    AUTO_ROWS PGresult *rows =
        db_query(txn->db, "SELECT micros(started_at) AS started_at FROM store_check"
                          " WHERE started_at IS NOT NULL AND completed_at IS NULL FOR UPDATE");
    return row_int(FIRST_ROW(rows), "started_at");
}

/* The node is the one that was asked before, or else the one that took the snapshot, or else any. */
static PGresult *select_next(struct txn *txn) {
    return db_query(
        txn->db,
        "SELECT i.id, i.organization_id, asked_at > now() - interval '10 s' AS is_awaited, k.image_id,"
        "  k.manifest_sha256, k.kind, k.needs = '{}' AS is_released,"
        "  (SELECT id FROM nodes WHERE NOT " NODE_IS_SILENT
        "    ORDER BY id IS DISTINCT FROM i.node_id, id IS DISTINCT FROM k.node_id LIMIT 1) AS node_id,"
        "  (SELECT string_agg(id, ' ') FROM store_check_items WHERE id = ANY (k.needs) AND result = 'whole') AS whole"
        " FROM (SELECT * FROM store_check_items WHERE result IS NULL ORDER BY position LIMIT 1) i"
        " LEFT JOIN snapshots k ON k.id = i.id");
}

static void send_item(struct txn *txn, int64_t check, struct row row) {
    struct sha256 hash;
    Berth__Stored stored = stored_as(row_text(row, "image_id"), &hash);
    AUTO(strings_done) struct strings whole = {0};
    strings_add_words(&whole, row_text(row, "whole"));

    Berth__Verify verify = BERTH__VERIFY__INIT;
    verify.item = row_text(row, "id");
    verify.organization_id = row_text(row, "organization_id");
    verify.stored = row_copy_bytes(row, "manifest_sha256", &hash, sizeof hash) ? &stored : NULL;
    verify.disk_only = streq(row_text(row, "kind"), "disk");
    verify.own_only = row_bool(row, "is_released");
    verify.whole = whole.items;
    verify.n_whole = whole.count;
    verify.check = check;
    db_exec(txn->db, "UPDATE store_check_items SET node_id = $2, asked_at = now() WHERE id = $1",
            DB_TEXT(verify.item), DB_TEXT(row_text(row, "node_id")));
    outbox_add(txn, SUBJECT(SUBJECT_ASSIGN, row_text(row, "node_id")),
               &ASSIGNMENT(VERIFY, verify, &verify)->base);
}

void store_check_advance(struct txn *txn, void *unused) {
    int64_t check = lock_check(txn);
    if (!check)
        return;
    AUTO_ROWS PGresult *rows = select_next(txn);
    struct row row = FIRST_ROW(rows);
    if (!row_exists(row)) {
        complete(txn, NULL);
    } else if (!digest_valid(row_text(row, "id")) && row_is_null(row, "image_id")) {
        db_exec(txn->db, "UPDATE store_check_items SET result = 'gone' WHERE id = $1",
                DB_TEXT(row_text(row, "id")));
        txn_follow_up(txn, store_check_advance, "store check");
    } else if (row_is_null(row, "node_id")) {
        complete(txn, "no node is ready to read the store");
    } else if (!row_bool(row, "is_awaited")) {
        send_item(txn, check, row);
    }
}

void store_check_take(struct txn *txn, const char *node_id, const Berth__VerifyEnd *end) {
    if (!end->check || lock_check(txn) != end->check)
        return;
    struct error err = {0};
    int r = end->error ? error_from_wire(&err, end->error) : 0;
    AUTO_FREE char *item = text_printable(end->item);
    AUTO_FREE char *problem = text_printable(err.message);
    const char *result = r == ERR_DAMAGED ? "damaged" : "unchecked";
    AUTO_ROWS PGresult *rows =
        db_query(txn->db,
                 "UPDATE store_check_items SET result = $3, problem = nullif($4, '')"
                 " WHERE id = $1 AND node_id = $2 AND result IS NULL RETURNING id",
                 DB_TEXT(item), DB_TEXT(node_id), DB_TEXT(r == 0 ? "whole" : result), DB_TEXT(problem));
    /* With the store away, each of the rest would take as long to say the same. */
    if (row_exists(FIRST_ROW(rows)) && r == ERR_SERVICE_UNAVAILABLE)
        complete(txn, problem);
    else
        store_check_advance(txn, NULL);
}
