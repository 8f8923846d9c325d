#include "network.h"

#include "bus/bus.h"
#include "channel/message.h"
#include "command.h"
#include "db/network.h"
#include "page.h"
#include "subjects.h"

enum {
    FLUSH_MS = 1000
};

Berth__NetworkPolicy *read_network_policy(const struct fields *fields) {
    Berth__NetworkPolicy *policy = field_network_policy(fields);
    const Berth__Rule *unknown = policy ? rules_find_unknown_set(rulebook_for(policy)) : NULL;
    if (unknown)
        field_refuse(fields, "egress", "names the set \"%s\", which the operator has not defined",
                     unknown->set);
    return policy;
}

static int select_policy(struct db *db, struct call *call, struct error *err) {
    AUTO_ROWS PGresult *rows =
        db_query(db, "SELECT network_policy FROM sandboxes WHERE id = $1", DB_TEXT(call->sandbox_id.text));
    AUTO_PB Berth__NetworkPolicy *policy = row_network_policy(FIRST_ROW(rows));
    call->result = network_policy_json(rulebook_for(policy).policy);
    return 0;
}

void serve_get_network_policy(struct call *call) {
    call_db(call, select_policy, call_answer_result);
}

void serve_set_network_policy(struct call *call) {
    struct error err;
    struct fields fields = fields_open(call->body, NETWORK_POLICY_FIELDS, &err);
    AUTO_PB Berth__NetworkPolicy *policy = read_network_policy(&fields);
    Berth__SetNetworkPolicy action = BERTH__SET_NETWORK_POLICY__INIT;
    action.sandbox_id = call->sandbox_id.text;
    action.policy = policy;
    if (err.code < 0)
        call_fail(call, &err);
    else
        command_submit(call, COMMAND(SET_NETWORK_POLICY, set_network_policy, &action),
                       serve_get_network_policy);
}

static json_t *decision_json(struct row row) {
    return json_pack("{so ss sI ss ss}", "time", json_time(row_int(row, "position")), "host",
                     row_text(row, "host"), "port", (json_int_t)row_int(row, "port"), "decision",
                     row_bool(row, "allowed") ? "allow" : "deny", "reason", row_text(row, "reason"));
}

static int select_decisions(struct db *db, struct call *call, struct error *err) {
    struct page page;
    const char *wanted = query_get(&call->query, "decision") ?: "";
    if (page_read(call, "decision", NULL, &page, err) < 0)
        return err->code;
    if (*wanted && !streq(wanted, "allow") && !streq(wanted, "deny"))
        return error_set(err, ERR_INVALID_REQUEST, "decision must be allow or deny");
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT position, host, port, allowed, reason FROM egress_log WHERE sandbox_id = $1 AND position < $2"
        " AND ($3 = '' OR allowed = ($3 = 'allow')) ORDER BY position DESC LIMIT $4",
        DB_TEXT(call->sandbox_id.text), DB_INT(page.cursor), DB_TEXT(wanted), DB_INT(page.limit + 1));
    call->result = page_of_rows(rows, page.limit, decision_json);
    return 0;
}

/* Without the gateway's answer, what is recorded is shown all the same. */
static void on_flushed(void *call, const struct bus_message *reply, const struct error *err) {
    call_db(call, select_decisions, call_answer_result);
}

void serve_egress_log(struct call *call) {
    bus_request(SUBJECT(SUBJECT_EGRESS_FLUSH, call->sandbox.node_id.text), &PB_EMPTY->base, FLUSH_MS,
                on_flushed, call);
}
