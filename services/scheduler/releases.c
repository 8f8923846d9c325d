#include "releases.h"

#include "base/text.h"
#include "loads.h"
#include "model/wire_error.h"
#include "settings/settings.h"

enum {
    RELEASE_FORMAT = 1,
    /* A node unpacks them all to get the last. */
    DEPTH_MAX = 100
};

int release_hold(struct db *db, struct owner owner, const char *reference, struct release *out,
                 struct error *err) {
    int r = release_find(db, owner, reference, out, err);
    if (r < 0 || out->built_in)
        return r;
    AUTO_ROWS PGresult *rows = db_query(db, "SELECT FROM releases WHERE digest IN ($1, $2) FOR KEY SHARE",
                                        DB_TEXT(out->digest), DB_TEXT(out->starting_digest));
    return PQntuples(rows) == 1 + (*out->starting_digest && !streq(out->starting_digest, out->digest))
               ? 0
               : error_set(err, ERR_NOT_FOUND, "the template \"%s\" has been deleted", reference);
}

Berth__Release *release_read(struct db *db, const char *digest) {
    AUTO_ROWS PGresult *rows =
        db_query(db, "SELECT content FROM releases WHERE digest = $1", DB_TEXT(digest));
    Berth__Release *release = row_message(FIRST_ROW(rows), "content", &berth__release__descriptor);
    if (release && release->format > RELEASE_FORMAT)
        db_fail(db, &(struct error){-EPROTO, "a template's release is of a newer format"});
    return release;
}

/* Its own row of `snapshots` repeats that one, which may then be deleted. */
static void insert(struct db *db, const char *organization_id, const char *snapshot_id, int64_t depth,
                   const Berth__Release *content, struct release *out) {
    AUTO_BYTES struct bytes packed = pb_pack(&content->base);
    *out = (struct release){.resources = *content->resources, .disk_mib = content->resources->disk_mib};
    FORMAT(out->digest, DIGEST_PREFIX "%s", sha256_to_hex(sha256(packed.data, packed.size)).text);
    db_exec(
        db,
        "WITH r AS (INSERT INTO releases (digest, organization_id, snapshot_id, content, depth, check_at)"
        "    VALUES ($1, $2, $3, $4, $5, now() + interval '1 day') ON CONFLICT (digest) DO UPDATE"
        "    SET check_at = CASE WHEN releases.check_at IS NOT NULL THEN excluded.check_at END RETURNING snapshot_id)"
        " INSERT INTO snapshots (id, image_id, state, origin, kind, organization_id, node_id, template_digest, manifest_sha256, needs)"
        " SELECT $3, image_id, 'ready', 'template', 'disk', $2, node_id, template_digest, manifest_sha256, needs"
        " FROM snapshots, r WHERE id = $6 AND r.snapshot_id = $3",
        DB_TEXT(out->digest), DB_TEXT(organization_id), DB_TEXT(id_new(SNAPSHOT_ID_PREFIX).text),
        DB_BYTES(packed.data, packed.size), DB_INT(depth), DB_TEXT(snapshot_id));
}

int release_make(struct db *db, const char *organization_id, const struct snapshot *snapshot,
                 const Berth__PutTemplate *asked, struct release *out, struct error *err) {
    AUTO_ROWS PGresult *parent =
        db_query(db, "SELECT depth FROM releases WHERE digest = $1", DB_TEXT(snapshot->digest));
    int64_t depth = row_int(FIRST_ROW(parent), "depth") + 1;
    Berth__Resources resources = resources_over(&snapshot->resources, asked->resources);
    if (!snapshot->durable)
        return error_set(err, ERR_FAILED_PRECONDITION, "a template needs a durable snapshot");
    if (check_snapshot_size(snapshot, &resources, true, err) < 0)
        return err->code;
    if (depth > DEPTH_MAX)
        return error_set(
            err, ERR_QUOTA_EXCEEDED,
            "it would be the last of more than %d templates, each made from the one before; start anew with FROM scratch and COPY --from",
            DEPTH_MAX);

    Berth__Stored disk = stored_as(snapshot->image_id.text, &snapshot->manifest_sha256);
    Berth__Release content = BERTH__RELEASE__INIT;
    content.format = RELEASE_FORMAT;
    content.disk = &disk;
    content.resources = &resources;
    content.config = asked->config;
    insert(db, organization_id, snapshot->id.text, depth, &content, out);
    return 0;
}

int release_vary(struct db *db, const struct release *source, const Berth__PutTemplate *asked,
                 struct release *out, struct error *err) {
    AUTO_PB Berth__Release *old = release_read(db, source->digest);
    Berth__Resources resources = resources_over(&source->resources, asked->resources);
    if (!old)
        return error_set(err, ERR_INVALID_REQUEST,
                         "a built-in template takes no config or resources; build from it");
    if (resources.disk_mib < source->disk_mib)
        return error_set(err, ERR_INVALID_REQUEST,
                         "resources.disk_mib must be at least %jd for this template",
                         (intmax_t)source->disk_mib);
    AUTO_ROWS PGresult *rows =
        db_query(db, "SELECT organization_id, snapshot_id, depth FROM releases WHERE digest = $1",
                 DB_TEXT(source->digest));
    struct row row = FIRST_ROW(rows);
    Berth__Release content = *old;
    content.resources = &resources;
    content.config = asked->config ?: old->config;
    insert(db, row_text(row, "organization_id"), row_text(row, "snapshot_id"), row_int(row, "depth"),
           &content, out);
    return 0;
}

#define IS_NAMED                                                                                             \
    "(EXISTS (SELECT FROM template_releases WHERE digest = $1)"                                              \
    " OR EXISTS (SELECT FROM images WHERE digest = $1 OR starting_digest = $1))"

void releases_collect(struct txn *txn) {
    /* A day after builds have stopped using them, so that none goes under one that runs. */
    db_exec(txn->db,
            MARK_DELETED
            " WHERE id IN (SELECT id FROM snapshots WHERE origin = 'build' AND state = 'ready'"
            " AND created_at < now() - make_interval(days => $1) LIMIT 256 FOR UPDATE SKIP LOCKED)",
            DB_INT(setting_int("build.cache_days") + 1));
    AUTO_ROWS PGresult *due = db_query(
        txn->db,
        "SELECT digest FROM releases WHERE check_at <= now() ORDER BY check_at LIMIT 64 FOR UPDATE SKIP LOCKED");
    /* In statements of their own, which see all that was committed by those who held the release. */
    ROW_FOREACH (row, due) {
        db_exec(
            txn->db,
            "WITH gone AS (DELETE FROM releases WHERE digest = $1 AND NOT " IS_NAMED
            "    AND NOT EXISTS (SELECT FROM sandboxes WHERE template_digest = $1 AND state <> 'deleted')"
            "    AND NOT EXISTS (SELECT FROM snapshots WHERE template_digest = $1 AND state <> 'deleted') RETURNING snapshot_id) " MARK_DELETED
            " WHERE id IN (SELECT snapshot_id FROM gone)",
            DB_TEXT(row_text(row, "digest")));
        db_exec(txn->db,
                "UPDATE releases SET check_at = CASE WHEN NOT " IS_NAMED
                " THEN now() + interval '5 s' END WHERE digest = $1",
                DB_TEXT(row_text(row, "digest")));
    }
}
