#include "meta.h"

#include "base/embed.h"
#include "bus/bus.h"
#include "db/node.h"
#include "model/spec.h"
#include "stopping.h"

EMBED(OPENAPI, "openapi.json");

static int check_database(struct db *db, struct call *call, struct error *err) {
    db_exec(db, "SELECT 1");
    call->result = json_pack("{ss}", "status", "ok");
    return 0;
}

static void check(struct call *call, call_db_fn *work) {
    if (is_stopping())
        call_failf(call, ERR_SERVICE_UNAVAILABLE, "this edge is stopping");
    else if (bus_connected())
        call_db(call, work, call_answer_result);
    else
        call_failf(call, ERR_SERVICE_UNAVAILABLE, "the bus is not available");
}

void serve_health(struct call *call) {
    check(call, check_database);
}

/* A heartbeat in the record has come from a node, over the bus and through a scheduler. */
static int check_nodes(struct db *db, struct call *call, struct error *err) {
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT FROM nodes WHERE NOT " NODE_IS_SILENT " AND lost_at IS NULL AND mode = 'open'"
        " AND pressure = '' AND closed_until < now() AND used_sandboxes < max_sandboxes AND used_mib + $1 <= capacity_mib LIMIT 1",
        DB_INT(resources_with_defaults(NULL).memory_mib));
    if (!row_exists(FIRST_ROW(rows)))
        return error_set(err, ERR_CAPACITY_UNAVAILABLE, "no node is heard, open and has room");
    call->result = json_pack("{ss}", "status", "ok");
    return 0;
}

void serve_readiness(struct call *call) {
    check(call, check_nodes);
}

void serve_openapi(struct call *call) {
    http_respond(TAKE(call->http), 200, "application/json", OPENAPI, strlen(OPENAPI));
    call_end(call);
}
