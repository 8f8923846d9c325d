#include "quotas.h"

#include "model/wire_error.h"

void quota_lock(struct db *db, const char *organization_id) {
    db_exec(db, "SELECT pg_advisory_xact_lock(hashtextextended($1, 4))", DB_TEXT(organization_id));
}

static int64_t limit_of(struct row row, const char *column) {
    return row_is_null(row, column) ? INT64_MAX : row_int(row, column);
}

int quota_claim(struct db *db, const char *organization_id, struct claim claim, struct error *err) {
    AUTO_ROWS PGresult *limits =
        db_query(db,
                 "SELECT max_sandboxes, max_memory_mib, max_stored_bytes FROM organizations"
                 " WHERE id = $1 AND num_nonnulls(max_sandboxes, max_memory_mib, max_stored_bytes) > 0",
                 DB_TEXT(organization_id));
    if (!row_exists(FIRST_ROW(limits)))
        return 0;
    quota_lock(db, organization_id);
    AUTO_ROWS PGresult *rows =
        db_query(db, "SELECT sandboxes, memory_mib, stored_bytes FROM usage WHERE organization_id = $1",
                 DB_TEXT(organization_id));
    struct row used = FIRST_ROW(rows);
    intmax_t sandboxes = limit_of(FIRST_ROW(limits), "max_sandboxes"),
             memory_mib = limit_of(FIRST_ROW(limits), "max_memory_mib"),
             stored_bytes = limit_of(FIRST_ROW(limits), "max_stored_bytes");
    if (claim.sandboxes && row_int(used, "sandboxes") + claim.sandboxes - claim.spare_sandboxes > sandboxes)
        return error_set(err, ERR_QUOTA_EXCEEDED, "the organization has its quota of %jd sandboxes",
                         sandboxes);
    if (claim.stores && row_int(used, "stored_bytes") >= stored_bytes)
        return error_set(
            err, ERR_QUOTA_EXCEEDED,
            "the organization has %s bytes stored, and a quota of %jd; delete snapshots or sandboxes",
            row_text(used, "stored_bytes"), stored_bytes);
    if (claim.memory_mib > memory_mib)
        return error_set(err, ERR_QUOTA_EXCEEDED,
                         "resources.memory_mib is %jd, and the organization has a quota of %jd",
                         (intmax_t)claim.memory_mib, memory_mib);
    if (claim.memory_mib && row_int(used, "memory_mib") + claim.memory_mib > memory_mib)
        return error_set(err, ERR_QUOTA_EXCEEDED,
                         "it needs %jd MiB of memory, and the organization uses %s of its quota of %jd",
                         (intmax_t)claim.memory_mib, row_text(used, "memory_mib"), memory_mib);
    return 0;
}

void quotas_fold(struct db *db) {
    db_exec(
        db,
        "WITH parts AS (DELETE FROM usage_parts WHERE (organization_id, writer) IN ("
        "    SELECT organization_id, writer FROM usage_parts WHERE writer <> 0 AND (SELECT pg_try_advisory_xact_lock(2))"
        "    FOR UPDATE SKIP LOCKED) RETURNING *)"
        " INSERT INTO usage_parts AS u SELECT organization_id, 0, sum(sandboxes), sum(memory_mib), sum(stored_bytes)"
        " FROM parts GROUP BY organization_id ON CONFLICT (organization_id, writer) DO UPDATE SET sandboxes = u.sandboxes + excluded.sandboxes,"
        " memory_mib = u.memory_mib + excluded.memory_mib, stored_bytes = u.stored_bytes + excluded.stored_bytes");
}
