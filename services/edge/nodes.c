#include "nodes.h"

#include "db/node.h"
#include "page.h"
#include "json/fields.h"

#define SELECT_NODES                                                                                                               \
    "SELECT id, position, mode, CASE WHEN lost_at IS NOT NULL THEN 'lost' WHEN " NODE_IS_SILENT                                    \
    " THEN 'silent' ELSE 'ready' END AS state,"                                                                                    \
    " vmm, kvm, platform, memory_mib, capacity_mib, used_mib, max_sandboxes, used_sandboxes, cardinality(warm) AS warm, pressure," \
    " CASE WHEN mode = 'draining' AND used_sandboxes > 0 THEN obstacle END AS obstacle, micros(seen_at) AS seen_at FROM nodes"

static json_t *node_json(struct row row) {
#define TEXT(column) row_text(row, column)
#define NUMBER(column) (json_int_t) row_int(row, column)
    return json_pack("{ss ss ss ss ss ss sI s{sI sI} s{sI sI} sI so so so}", "id", TEXT("id"), "state",
                     TEXT("state"), "mode", TEXT("mode"), "runtime", TEXT("vmm"), "accelerator",
                     row_bool(row, "kvm") ? "kvm" : "emulation", "platform", TEXT("platform"), "memory_mib",
                     NUMBER("memory_mib"), "capacity", "sandboxes", NUMBER("max_sandboxes"), "memory_mib",
                     NUMBER("capacity_mib"), "usage", "sandboxes", NUMBER("used_sandboxes"), "memory_mib",
                     NUMBER("used_mib"), "warm_vms", NUMBER("warm"), "pressure",
                     json_text_or_null(TEXT("pressure")), "drain_obstacle",
                     json_text_or_null(TEXT("obstacle")), "seen_at", json_time(row_int(row, "seen_at")));
}

static int select_one(struct db *db, struct call *call, struct error *err) {
    AUTO_ROWS PGresult *rows = db_query(db, SELECT_NODES " WHERE id = $1", DB_TEXT(call->path_id.text));
    if (!row_exists(FIRST_ROW(rows)))
        return error_set(err, ERR_NOT_FOUND, "there is no node with the id \"%s\"", call->path_id.text);
    json_decref(TAKE_AS(call->result, node_json(FIRST_ROW(rows))));
    return 0;
}

void serve_get_node(struct call *call) {
    call_db(call, select_one, call_answer_result);
}

static int select_page(struct db *db, struct call *call, struct error *err) {
    struct page page;
    if (page_read(call, "", NULL, &page, err) < 0)
        return err->code;
    AUTO_ROWS PGresult *rows =
        db_query(db, SELECT_NODES " WHERE position < $1 ORDER BY position DESC LIMIT $2", DB_INT(page.cursor),
                 DB_INT(page.limit + 1));
    call->result = page_of_rows(rows, page.limit, node_json);
    return 0;
}

void serve_list_nodes(struct call *call) {
    call_db(call, select_page, call_answer_result);
}

static int set_mode(struct db *db, struct call *call, const char *mode, struct error *err) {
    (void)fields_open(call->body, "", err);
    if (err->code < 0)
        return err->code;
    db_exec(db, "UPDATE nodes SET mode = $2, obstacle = '' WHERE id = $1 AND mode NOT IN ($2, 'removed')",
            DB_TEXT(call->path_id.text), DB_TEXT(mode));
    return select_one(db, call, err);
}

static int cordon(struct db *db, struct call *call, struct error *err) {
    return set_mode(db, call, "cordoned", err);
}

void serve_cordon(struct call *call) {
    call_db(call, cordon, call_answer_result);
}

static int uncordon(struct db *db, struct call *call, struct error *err) {
    return set_mode(db, call, "open", err);
}

void serve_uncordon(struct call *call) {
    call_db(call, uncordon, call_answer_result);
}

static int drain(struct db *db, struct call *call, struct error *err) {
    return set_mode(db, call, "draining", err);
}

void serve_drain(struct call *call) {
    call_db(call, drain, call_answer_result);
}

static int remove_node(struct db *db, struct call *call, struct error *err) {
    if (select_one(db, call, err) < 0)
        return err->code;
    if (streq(json_member_text(call->result, "state"), "ready"))
        return error_set(err, ERR_FAILED_PRECONDITION,
                         "node %s has been heard within 10 s; drain it and stop it first",
                         call->path_id.text);
    db_exec(db, "UPDATE nodes SET mode = 'removed' WHERE id = $1", DB_TEXT(call->path_id.text));
    (void)json_object_set_new(call->result, "mode", json_string("removed"));
    return 0;
}

void serve_remove_node(struct call *call) {
    call_db(call, remove_node, call_answer_result);
}
