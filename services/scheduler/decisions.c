#include "decisions.h"

#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "bus/bus.h"
#include "channel/message.h"
#include "model/spec.h"
#include "node.pb-c.h"
#include "subjects.h"
#include "topology.h"
#include "json/json.h"

enum {
    /* Of a sandbox's allowed ones, and as many of its refused ones. */
    DECISIONS_KEPT = 1000
};

struct job {
    char *decisions_json;
    struct id node_id;
    struct subject reply;
};

static void record(struct db *db, void *arg) {
    const struct job *job = arg;
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "WITH added AS (INSERT INTO egress_log (sandbox_id, position, host, port, allowed, reason)"
        "  SELECT d.* FROM jsonb_to_recordset($1) AS d (id text, at bigint, host text, port integer, allowed boolean, reason text)"
        "  JOIN sandboxes s ON s.id = d.id AND s.node_id = $2 ON CONFLICT DO NOTHING RETURNING sandbox_id, allowed)"
        " SELECT DISTINCT sandbox_id, allowed FROM added ORDER BY sandbox_id, allowed",
        DB_TEXT(job->decisions_json), DB_TEXT(job->node_id.text));
    ROW_FOREACH (row, rows)
        db_exec(
            db,
            "DELETE FROM egress_log WHERE sandbox_id = $1 AND allowed = $2 AND position <= (SELECT position"
            "  FROM egress_log WHERE sandbox_id = $1 AND allowed = $2 ORDER BY position DESC OFFSET $3 LIMIT 1)",
            DB_TEXT(row_text(row, "sandbox_id")), DB_TEXT(row_text(row, "allowed")), DB_INT(DECISIONS_KEPT));
}

static void on_recorded(void *arg, const struct error *err) {
    AUTO_FREE struct job *job = arg;
    if (err)
        log_warning("decisions of node %s: %s", job->node_id.text, err->message);
    if (!err || err->code != -EAGAIN)
        (void)bus_publish(job->reply.text, NULL, &PB_EMPTY->base);
    free(job->decisions_json);
}

static void dispatch_gateway(void *ctx, const struct bus_message *message) {
    const char *node_id = subject_tail(message->subject);
    AUTO_PB Berth__Decisions *batch = pb_unpack(&berth__decisions__descriptor, message->data, message->size);
    if (!batch || !node_id_valid(node_id) ||
        !skip_prefix(message->reply, SUBJECT(SUBJECT_INBOX, "gateway", ""))) {
        log_warning("dropped malformed decisions on %s", message->subject);
        return;
    }
    AUTO_JSON json_t *list = json_array();
    for (size_t i = 0; i < batch->n_decisions; i++) {
        const Berth__Decision *decision = batch->decisions[i];
        (void)json_array_append_new(
            list, json_pack("{so sI so si sb so}", "id", json_text(decision->sandbox_id), "at",
                            (json_int_t)decision->time, "host", json_text(decision->host), "port",
                            (int)(decision->port & UINT16_MAX), "allowed", decision->allowed, "reason",
                            json_text(decision->reason)));
    }
    struct job job = {json_line(list), id_from(node_id), subject_of("%s", message->reply)};
    db_transact(record, on_recorded, xmemdup(&job, sizeof job));
}

int decisions_listen(struct error *err) {
    return bus_subscribe(SUBJECT(SUBJECT_EGRESS, "*"), SCHEDULER_GROUP, dispatch_gateway, NULL, err);
}

PGresult *decisions_expire(struct db *db, int64_t limit) {
    return db_query(
        db,
        "DELETE FROM egress_log WHERE (sandbox_id, position) IN (SELECT sandbox_id, position FROM egress_log"
        "  WHERE position < micros(now() - interval '30 days') ORDER BY position LIMIT $1)",
        DB_INT(limit));
}
