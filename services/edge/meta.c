#include "meta.h"

#include "base/embed.h"
#include "bus/bus.h"
#include "stopping.h"

EMBED(OPENAPI, "openapi.json");

static int check_database(struct db *db, struct call *call, struct error *err) {
    db_exec(db, "SELECT 1");
    call->result = json_pack("{ss}", "status", "ok");
    return 0;
}

void serve_health(struct call *call) {
    if (is_stopping())
        call_failf(call, ERR_SERVICE_UNAVAILABLE, "this edge is stopping");
    else if (bus_connected())
        call_db(call, check_database, call_answer_result);
    else
        call_failf(call, ERR_SERVICE_UNAVAILABLE, "the bus is not available");
}

void serve_openapi(struct call *call) {
    http_respond(TAKE(call->http), 200, "application/json", OPENAPI, strlen(OPENAPI));
    call_end(call);
}
