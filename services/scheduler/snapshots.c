#include "snapshots.h"

#include "base/text.h"
#include "db/network.h"
#include "model/wire_error.h"
#include "subjects.h"
#include "uploads.h"
#include "json/json.h"

enum {
    /* Of one sandbox, on its node. They are all in each of its reports. */
    LOCAL_MAX = 256
};

#define SNAPSHOT_COLUMNS                                                                                     \
    "id, image_id, sandbox_id, family_id, node_id, kind, manifest_sha256, vcpu, memory_mib, disk_mib, "      \
    "template, template_digest, platform, sealed_env, network_policy"

/* What a snapshot takes from its sandbox `s` and node `n`. */
#define INHERITED                                                                                            \
    "organization_id, project_id, sandbox_id, family_id, node_id, template, template_digest, sealed_env, platform, network_policy"
#define FROM_SANDBOX                                                                                         \
    "s.organization_id, s.project_id, s.id, s.family_id, n.id, s.template, s.template_digest, s.sealed_env, n.platform, s.network_policy"

void snapshot_done(struct snapshot *snapshot) {
    bytes_done(&snapshot->sealed_env);
    pb_free(TAKE(snapshot->network_policy));
}

Berth__Resources resources_from_row(struct row row) {
    Berth__Resources resources = BERTH__RESOURCES__INIT;
    resources.vcpu = row_int(row, "vcpu");
    resources.memory_mib = row_int(row, "memory_mib");
    resources.disk_mib = row_int(row, "disk_mib");
    return resources;
}

char *id_array(char *const *ids, size_t count) {
    AUTO_BUFFER struct evbuffer *list = checked(evbuffer_new());
    for (size_t i = 0; i < count; i++)
        if (id_valid(ids[i], SNAPSHOT_ID_PREFIX))
            (void)evbuffer_add_printf(list, "%s%s", evbuffer_get_length(list) ? "," : "", ids[i]);
    return xasprintf("{%.*s}", (int)evbuffer_get_length(list), (const char *)evbuffer_pullup(list, -1) ?: "");
}

static void from_row(struct row row, struct snapshot *out) {
    *out = (struct snapshot){.id = id_from(row_text(row, "id")),
                             .image_id = id_from(row_text(row, "image_id")),
                             .sandbox_id = id_from(row_text(row, "sandbox_id")),
                             .family_id = id_from(row_text(row, "family_id")),
                             .node_id = id_from(row_text(row, "node_id")),
                             .kind = streq(row_text(row, "kind"), "full") ? KIND(FULL) : KIND(DISK),
                             .resources = resources_from_row(row),
                             .sealed_env = row_bytes(row, "sealed_env"),
                             .network_policy = row_network_policy(row)};
    out->durable = row_copy_bytes(row, "manifest_sha256", &out->manifest_sha256, sizeof out->manifest_sha256);
    FORMAT(out->template, "%s", row_text(row, "template"));
    FORMAT(out->digest, "%s", row_text(row, "template_digest"));
    FORMAT(out->platform, "%s", row_text(row, "platform"));
}

static int refuse_unknown(const char *id, struct error *err) {
    return error_set(err, ERR_NOT_FOUND, "there is no snapshot with the id \"%.64s\"", id);
}

int snapshot_find(struct txn *txn, const char *project_id, const char *id, struct snapshot *out,
                  struct error *err) {
    if (!id_valid(id, SNAPSHOT_ID_PREFIX))
        return refuse_unknown(id, err);
    AUTO_ROWS PGresult *rows =
        db_query(txn->db,
                 "SELECT " SNAPSHOT_COLUMNS
                 " FROM snapshots WHERE id = $1 AND project_id = $2 AND state = 'ready' FOR SHARE",
                 DB_TEXT(id), DB_TEXT(project_id));
    if (!row_exists(FIRST_ROW(rows)))
        return refuse_unknown(id, err);
    from_row(FIRST_ROW(rows), out);
    return 0;
}

int snapshot_find_anchor(struct txn *txn, const struct sandbox *sandbox, struct snapshot *out,
                         struct error *err) {
    AUTO_ROWS PGresult *rows = db_query(txn->db, "SELECT " SNAPSHOT_COLUMNS " FROM snapshots WHERE id = $1",
                                        DB_TEXT(sandbox->anchor_id.text));
    if (!row_exists(FIRST_ROW(rows)))
        return error_set(err, ERR_FAILED_PRECONDITION, "the sandbox has no stored snapshot");
    from_row(FIRST_ROW(rows), out);
    return 0;
}

/* ---- Making one ---- */

int snapshot_begin(struct txn *txn, struct sandbox *sandbox, const Berth__SnapshotSandbox *asked,
                   Berth__Origin origin, struct error *err) {
    struct id id = id_new(SNAPSHOT_ID_PREFIX);
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "INSERT INTO snapshots (id, image_id, state, origin, kind, label, base_id, vcpu, memory_mib, disk_mib, " INHERITED
        ")"
        " SELECT $1, $1, 'pending', $2, $3, nullif($4, ''), nullif($9, ''), s.vcpu, s.memory_mib, s.disk_mib, " FROM_SANDBOX
        " FROM sandboxes s, nodes n WHERE s.id = $5 AND n.id = $6 AND (NOT $7 OR $8 > ("
        "   SELECT count(*) FROM snapshots WHERE sandbox_id = $5 AND state = 'ready' AND manifest_sha256 IS NULL))"
        " RETURNING id",
        DB_TEXT(id.text), DB_TEXT(asked->cache ? "build" : ORIGIN_NAME(origin)),
        DB_TEXT(KIND_NAME(asked->kind)), DB_TEXT(asked->label), DB_TEXT(sandbox->id.text),
        DB_TEXT(sandbox->node_id.text), DB_BOOL(asked->local), DB_INT(LOCAL_MAX),
        DB_TEXT(sandbox->base_id.text));
    if (!row_exists(FIRST_ROW(rows)))
        return error_set(err, ERR_QUOTA_EXCEEDED, "the sandbox already has %d snapshots that are not durable",
                         LOCAL_MAX);
    sandbox->working_id = id;
    return 0;
}

struct id snapshot_repeat(struct txn *txn, const struct sandbox *sandbox,
                          const Berth__SnapshotSandbox *asked) {
    struct id id = id_new(SNAPSHOT_ID_PREFIX);
    db_exec(
        txn->db,
        "INSERT INTO snapshots (id, image_id, state, origin, kind, label, vcpu, memory_mib, disk_mib,"
        "  manifest_sha256, needs, " INHERITED ")"
        " SELECT $1, n.image_id, 'ready', $6, $2, nullif($3, ''), n.vcpu, n.memory_mib, n.disk_mib,"
        "  n.manifest_sha256, n.needs, s.organization_id, s.project_id, s.id, s.family_id, n.node_id, s.template,"
        "  s.template_digest, s.sealed_env, n.platform, s.network_policy FROM sandboxes s, snapshots n WHERE s.id = $4 AND n.id = $5",
        DB_TEXT(id.text), DB_TEXT(KIND_NAME(asked->kind)), DB_TEXT(asked->label), DB_TEXT(sandbox->id.text),
        DB_TEXT(sandbox->anchor_id.text), DB_TEXT(asked->cache ? "build" : "request"));
    return id;
}

bool snapshot_confirm(struct txn *txn, struct sandbox *sandbox, const Berth__Outcome *outcome, bool durable) {
    if (durable && !upload_confirm(txn, sandbox, sandbox->working_id.text, outcome))
        return false;
    db_exec(txn->db, "UPDATE snapshots SET state = 'ready' WHERE id = $1", DB_TEXT(sandbox->working_id.text));
    if (durable) {
        db_exec(
            txn->db,
            MARK_DELETED
            " WHERE sandbox_id = $1 AND id <> $2 AND state = 'ready' AND origin IN ('suspend', 'stop', 'interval')"
            " AND (SELECT origin FROM snapshots WHERE id = $2) <> 'crash'",
            DB_TEXT(sandbox->id.text), DB_TEXT(sandbox->working_id.text));
        sandbox->anchor_id = sandbox->working_id;
    }
    sandbox->working_id = id_from("");
    return true;
}

struct id snapshot_begin_salvage(struct txn *txn, const struct sandbox *sandbox, const char *node_id,
                                 const Berth__Resources *size) {
    struct id id = id_new(SNAPSHOT_ID_PREFIX);
    db_exec(
        txn->db,
        "INSERT INTO snapshots (id, image_id, state, origin, kind, sweeps, needs, vcpu, memory_mib, disk_mib, " INHERITED
        ")"
        " SELECT $1, $1, 'salvaging', 'node_lost', 'disk', 2, ARRAY[$1], $4, $5, $6, " FROM_SANDBOX
        " FROM sandboxes s, nodes n WHERE s.id = $2 AND n.id = $3",
        DB_TEXT(id.text), DB_TEXT(sandbox->id.text), DB_TEXT(node_id), DB_INT(size->vcpu),
        DB_INT(size->memory_mib), DB_INT(size->disk_mib));
    return id;
}

bool snapshot_confirm_salvage(struct txn *txn, const struct sandbox *sandbox, const char *id,
                              const Berth__Outcome *outcome) {
    if (!upload_confirm(txn, sandbox, id, outcome))
        return false;
    db_exec(txn->db, "UPDATE snapshots SET state = 'ready' WHERE id = $1", DB_TEXT(id));
    return true;
}

/* ---- Ending ---- */

void snapshot_abandon(struct txn *txn, struct sandbox *sandbox) {
    if (*sandbox->working_id.text)
        db_exec(txn->db, MARK_DELETED " WHERE id = $1 AND state = 'pending'",
                DB_TEXT(sandbox->working_id.text));
    sandbox->working_id = id_from("");
}

void snapshots_drop_automatic(struct txn *txn, struct sandbox *sandbox) {
    db_exec(
        txn->db,
        MARK_DELETED
        " WHERE sandbox_id = $1 AND state <> 'deleted' AND (origin NOT IN ('request', 'build') OR state = 'pending')",
        DB_TEXT(sandbox->id.text));
    sandbox->anchor_id = sandbox->working_id = id_from("");
}

void snapshots_drop_away(struct txn *txn, const char *sandbox_id, const char *node_id) {
    db_exec(txn->db,
            "WITH never_uploaded AS (DELETE FROM snapshots WHERE sandbox_id = $1 AND node_id = $2"
            "    AND state = 'away' AND sweeps = 0) " MARK_DELETED
            " WHERE sandbox_id = $1 AND node_id = $2 AND state IN ('away', 'salvaging') AND sweeps > 0",
            DB_TEXT(sandbox_id), DB_TEXT(node_id));
}

void snapshot_discard_from_node(struct txn *txn, const char *node_id, const char *image_id) {
    outbox_add(txn, SUBJECT(SUBJECT_ASSIGN, node_id), &ASSIGNMENT(DISCARD, discard, (char *)image_id)->base);
}

int snapshot_delete(struct txn *txn, const char *project_id, const char *id, struct id *sandbox_id,
                    struct error *err) {
    if (!id_valid(id, SNAPSHOT_ID_PREFIX))
        return refuse_unknown(id, err);
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        MARK_DELETED
        " WHERE id = $1 AND project_id = $2 AND state = 'ready' RETURNING sandbox_id, node_id, manifest_sha256",
        DB_TEXT(id), DB_TEXT(project_id));
    struct row row = FIRST_ROW(rows);
    if (!row_exists(row))
        return refuse_unknown(id, err);
    if (row_is_null(row, "manifest_sha256"))
        snapshot_discard_from_node(txn, row_text(row, "node_id"), id);
    *sandbox_id = id_from(row_text(row, "sandbox_id"));
    return 0;
}

/* ---- Local ones ---- */

static char *images_json(Berth__Image *const *images, size_t count) {
    AUTO_JSON json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        const Berth__Image *image = images[i];
        if (id_valid(image->id, SNAPSHOT_ID_PREFIX) &&
            resources_check(image->resources, &(struct error){0}) == 0 &&
            (image->origin == ORIGIN(ROLLING) || image->origin == ORIGIN(CRASH) ||
             image->origin == ORIGIN(REQUEST)))
            (void)json_array_append_new(
                list,
                json_pack("{ss ss ss sI si si si}", "id", image->id, "kind", KIND_NAME(image->kind), "origin",
                          ORIGIN_NAME(image->origin), "at", (json_int_t)(image->created_at & INT64_MAX >> 8),
                          "vcpu", image->resources->vcpu, "memory_mib", image->resources->memory_mib,
                          "disk_mib", image->resources->disk_mib));
    }
    return json_line(list);
}

/*
 * A row that was deleted stays for as long as its node lists it, or the next report would bring it
 * back. One that was requested has had its row from the start, so one without is not wanted either.
 * One that is away on a lost node stays for as long as that may come back with it.
 */
void snapshots_sync_local(struct txn *txn, const struct sandbox *sandbox, Berth__Image *const *images,
                          size_t count) {
    /* Most sandboxes have none, and the statement below costs much even to start. */
    AUTO_ROWS PGresult *known =
        count
            ? NULL
            : db_query(
                  txn->db,
                  "SELECT FROM snapshots WHERE sandbox_id = $1 AND state <> 'pending' AND manifest_sha256 IS NULL LIMIT 1",
                  DB_TEXT(sandbox->id.text));
    if (!count && !row_exists(FIRST_ROW(known)))
        return;
    AUTO_FREE char *listed = images_json(images, count);
    AUTO_ROWS PGresult *unwanted = db_query(
        txn->db,
        "WITH listed AS (SELECT * FROM jsonb_to_recordset($3) AS l ("
        "    id text, kind text, origin text, at bigint, vcpu integer, memory_mib integer, disk_mib integer)),"
        " gone AS (SELECT id, sweeps FROM snapshots WHERE sandbox_id = $1 AND state <> 'pending'"
        "    AND manifest_sha256 IS NULL AND id NOT IN (SELECT id FROM listed)"
        "    AND (state <> 'away' OR origin = 'rolling' OR $4)),"
        " removed AS (DELETE FROM snapshots WHERE id IN (SELECT id FROM gone WHERE sweeps = 0)),"
        " half_stored AS (" MARK_DELETED
        " WHERE state IN ('ready', 'away') AND id IN (SELECT id FROM gone WHERE sweeps > 0)),"
        " added AS (INSERT INTO snapshots (id, image_id, state, origin, kind, created_at, vcpu, memory_mib, disk_mib, " INHERITED
        ")"
        "    SELECT l.id, l.id, 'ready', l.origin, l.kind, to_timestamp(l.at / 1e6), l.vcpu, l.memory_mib, l.disk_mib, " FROM_SANDBOX
        "    FROM listed l, sandboxes s, nodes n WHERE s.id = $1 AND n.id = $2 AND l.origin <> 'request'"
        "    AND NOT EXISTS (SELECT FROM snapshots WHERE id = l.id) ORDER BY l.at ON CONFLICT DO NOTHING)"
        " SELECT l.id FROM listed l LEFT JOIN snapshots k USING (id)"
        " WHERE k.state = 'deleted' OR k.manifest_sha256 IS NOT NULL OR (k.id IS NULL AND l.origin = 'request')",
        DB_TEXT(sandbox->id.text), DB_TEXT(sandbox->node_id.text), DB_TEXT(listed),
        DB_BOOL(sandbox->state == STATE(DELETED)));
    ROW_FOREACH (row, unwanted)
        snapshot_discard_from_node(txn, sandbox->node_id.text, row_text(row, "id"));
}
