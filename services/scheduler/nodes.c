#include "nodes.h"

#include "db/node.h"
#include "model/wire_error.h"
#include "queue.h"

enum {
    RESERVE_ATTEMPTS = 16
};

/* By number, since finding a column by its name would be most of the work. */
static struct candidate candidate_from(struct row row) {
#define TEXT(column) PQgetvalue(row.rows, row.index, column)
#define NUMBER(column) strtoll(TEXT(column), NULL, 10)
    return (struct candidate){TEXT(0),         TEXT(1),         NUMBER(2),       NUMBER(3),
                              NUMBER(4),       NUMBER(5),       NUMBER(6),       TEXT(7),
                              *TEXT(8) == 't', *TEXT(9) == 't', *TEXT(10) == 't'};
}

int node_choose(struct db *db, struct demand demand, struct id *node_id, struct error *err) {
    /*
     * One that has missed a few beats is the last choice, and it takes much longer to be none: long enough to
     * outlast a restart of its agent, the bus or the database. A new VM would replace what the node still has
     * of the same sandbox.
     */
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT id, CASE WHEN closed_until > now() THEN 'it is shutting down' WHEN mode <> 'open' THEN 'it is ' || mode"
        "    WHEN id IN (SELECT node_id FROM strays WHERE sandbox_id = $3) THEN 'it has not yet given up the sandbox''s last VM'"
        "    ELSE pressure END, memory_mib, capacity_mib, used_mib, max_sandboxes, used_sandboxes, platform, kvm,"
        "  $1 = ANY (warm), $2 = ANY (templates), seen_at < now() - interval '6 s'"
        " FROM nodes WHERE seen_at > now() - interval '30 s' AND lost_at IS NULL",
        DB_TEXT(demand.stock.text), DB_TEXT(demand.digest), DB_TEXT(demand.sandbox_id));
    AUTO_FREE struct candidate *nodes = xcalloc(PQntuples(rows), sizeof *nodes);
    ROW_FOREACH (row, rows) {
        nodes[row.index] = candidate_from(row);
        nodes[row.index].late = *TEXT(11) == 't';
    }
    int chosen = placement_choose(nodes, PQntuples(rows), demand, err);
    if (chosen >= 0)
        *node_id = id_from(nodes[chosen].id);
    return MIN(chosen, 0);
}

int node_reserve(struct db *db, struct demand demand, struct id *node_id, struct error *err) {
    for (int attempt = 0; attempt < RESERVE_ATTEMPTS; attempt++) {
        struct id chosen;
        if (node_choose(db, demand, &chosen, err) < 0)
            return err->code;
        AUTO_ROWS PGresult *taken = db_query(
            db,
            "UPDATE nodes SET used_mib = used_mib + $2, used_sandboxes = used_sandboxes + 1,"
            "  warm = coalesce(warm[:array_position(warm, $3) - 1] || warm[array_position(warm, $3) + 1:], warm)"
            " WHERE id = $1 AND used_mib + $2 <= capacity_mib AND used_sandboxes < max_sandboxes AND mode = 'open' RETURNING id",
            DB_TEXT(chosen.text), DB_INT(demand.memory_mib), DB_TEXT(demand.stock.text));
        if (row_exists(FIRST_ROW(taken))) {
            *node_id = chosen;
            return 0;
        }
    }
    return error_set(err, ERR_CAPACITY_UNAVAILABLE, "other sandboxes took the last room");
}

void node_release(struct txn *txn, const char *node_id, int64_t memory_mib) {
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "UPDATE nodes SET used_mib = used_mib - $2, used_sandboxes = used_sandboxes - 1 WHERE id = $1"
        " RETURNING EXISTS (SELECT FROM waiting) AS awaited",
        DB_TEXT(node_id), DB_INT(memory_mib));
    if (row_bool(FIRST_ROW(rows), "awaited"))
        txn_follow_up(txn, queue_admit, "queue");
}

bool node_is_heard(struct db *db, const char *node_id) {
    AUTO_ROWS PGresult *rows =
        db_query(db, "SELECT FROM nodes WHERE id = $1 AND NOT " NODE_IS_SILENT, DB_TEXT(node_id));
    return row_exists(FIRST_ROW(rows));
}
