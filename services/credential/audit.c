#include "audit.h"

#include "base/text.h"
#include "settings/settings.h"

enum {
    TIDY_MAX = 1000
};

int audit_record(struct db *db, struct audit entry, int result, const struct error *err) {
    AUTO_FREE char *refusal = result < 0 ? text_printable(err->message) : NULL;
    db_exec(
        db,
        "INSERT INTO audit (organization_id, project_id, actor, action, credential_id, name, sandbox_id, host, refusal)"
        " VALUES ($1, nullif($2, ''), $3, $4, nullif($5, ''), nullif($6, ''), nullif($7, ''), nullif($8, ''), $9)",
        DB_TEXT(entry.organization_id), DB_TEXT(entry.project_id), DB_TEXT(entry.actor),
        DB_TEXT(entry.action), DB_TEXT(entry.credential_id), DB_TEXT(entry.name), DB_TEXT(entry.sandbox_id),
        DB_TEXT(entry.host), DB_TEXT(refusal));
    return result;
}

bool audit_tidy(struct db *db) {
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "DELETE FROM audit WHERE time < now() - $1::integer * interval '1 day'"
        " AND position IN (SELECT position FROM audit ORDER BY position LIMIT $2) RETURNING position",
        DB_INT(setting_int("credential.audit_days")), DB_INT(TIDY_MAX));
    return PQntuples(rows) == TIDY_MAX;
}
