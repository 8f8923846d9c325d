#include "vacate.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "operations.h"

enum {
    LOOK_US = 200000,
    /* With no sandbox leaving for this long, something is stuck. */
    STALL_MINUTES = 30
};

#define DEPENDS_ON_NODE "(reserved OR store_at IS NOT NULL)"

struct vacancy {
    const char *node_id;
    int64_t began_at, left;
    bool is_open;
    struct error failure;
};

static void set_closed(struct txn *txn, void *arg) {
    const struct vacancy *vacancy = arg;
    /* It opens again by itself, should this process die; or when its agent next starts. */
    db_exec(
        txn->db,
        "UPDATE nodes SET closed_until = CASE WHEN $2 THEN now() ELSE now() + interval '30 s' END WHERE id = $1",
        DB_TEXT(vacancy->node_id), DB_BOOL(vacancy->is_open));
}

static void look(struct txn *txn, void *arg) {
    struct vacancy *vacancy = arg;
    AUTO_ROWS PGresult *counted = db_query(
        txn->db,
        "SELECT count(*) AS remaining, min((SELECT sandbox_id || ': ' || error_message FROM operations o"
        "    WHERE o.sandbox_id = s.id AND cause = 'shutdown' AND state = 'failed' AND micros(created_at) >= $2 LIMIT 1)) AS failure,"
        "  (SELECT seen_at < now() - interval '30 s' FROM nodes WHERE id = $1) AS is_silent"
        " FROM sandboxes s WHERE node_id = $1 AND " DEPENDS_ON_NODE,
        DB_TEXT(vacancy->node_id), DB_INT(vacancy->began_at));
    struct row count = FIRST_ROW(counted);
    vacancy->left = row_int(count, "remaining");
    if (!row_is_null(count, "failure"))
        error_set(&vacancy->failure, -EIO, "cannot suspend %s", row_text(count, "failure"));
    else if (vacancy->left && row_bool(count, "is_silent"))
        error_set(&vacancy->failure, -ETIMEDOUT, "node %s does not answer", vacancy->node_id);
    if (vacancy->failure.code < 0)
        return;

    AUTO_ROWS PGresult *rows =
        db_query(txn->db,
                 "SELECT " SANDBOX_COLUMNS " FROM sandboxes WHERE node_id = $1 AND " DEPENDS_ON_NODE
                 " AND operation_id IS NULL LIMIT 16 FOR UPDATE SKIP LOCKED",
                 DB_TEXT(vacancy->node_id));
    ROW_FOREACH (row, rows) {
        AUTO_SANDBOX sandbox = {0};
        (void)sandbox_from_row(row, &sandbox);
        operation_enqueue(txn, &sandbox, sandbox.reserved ? &OP_SUSPEND : &OP_STORE_DISK, "shutdown");
        sandbox_store(txn, &sandbox);
    }
}

int node_vacate(const char *node_id, struct error *err) {
    struct vacancy vacancy = {node_id, clock_now()};
    for (int64_t fewest = INT64_MAX, deadline = 0; vacancy.failure.code == 0; (void)usleep(LOOK_US)) {
        if (txn_run_now(set_closed, &vacancy, err) < 0 || txn_run_now(look, &vacancy, err) < 0)
            return err->code;
        if (vacancy.left == 0)
            return 0;
        if (vacancy.left < fewest)
            deadline = clock_monotonic_ms() + STALL_MINUTES * MINUTE_MS;
        fewest = MIN(fewest, vacancy.left);
        if (clock_monotonic_ms() > deadline)
            error_set(&vacancy.failure, -ETIMEDOUT, "no sandbox has left the node in %d minutes",
                      STALL_MINUTES);
    }
    vacancy.is_open = true;
    (void)txn_run_now(set_closed, &vacancy, err);
    return (*err = vacancy.failure).code;
}
