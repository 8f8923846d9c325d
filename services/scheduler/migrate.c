#include "migrate.h"

#include <unistd.h>

#include "base/embed.h"
#include "base/log.h"

EMBED(MIGRATION_1, "migrations/0001_initial.sql");
EMBED(MIGRATION_2, "migrations/0002_open_ports.sql");
EMBED(MIGRATION_3, "migrations/0003_lifecycle.sql");
EMBED(MIGRATION_4, "migrations/0004_network.sql");
EMBED(MIGRATION_5, "migrations/0005_credentials.sql");
EMBED(MIGRATION_6, "migrations/0006_templates.sql");
EMBED(MIGRATION_7, "migrations/0007_e2b.sql");
EMBED(MIGRATION_8, "migrations/0008_cluster.sql");
EMBED(MIGRATION_9, "migrations/0009_refusals.sql");

static const char *const MIGRATIONS[] = {MIGRATION_1, MIGRATION_2, MIGRATION_3, MIGRATION_4, MIGRATION_5,
                                         MIGRATION_6, MIGRATION_7, MIGRATION_8, MIGRATION_9};

enum {
    ATTEMPTS = 60
};

static size_t applied_count(struct db *db) {
    AUTO_ROWS PGresult *rows = db_query(db, "SELECT max(version) AS version FROM migrations");
    return row_int(FIRST_ROW(rows), "version");
}

static void apply(struct db *db, void *ctx) {
    db_script(db, "SELECT pg_advisory_xact_lock(0);"
                  "CREATE TABLE IF NOT EXISTS migrations ("
                  "  version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());"
                  "GRANT SELECT ON migrations TO PUBLIC");
    size_t applied = applied_count(db);
    if (applied > COUNT(MIGRATIONS))
        db_fail(db, &(struct error){-EPROTO, "the database was last used by a newer Berth"});
    /* Running services queue behind a lock that this waits for. So it gives way, and before a deadlock is
     * looked for. */
    db_script(db, "SET LOCAL lock_timeout = '300ms'");
    for (size_t i = applied; i < COUNT(MIGRATIONS); i++) {
        db_script(db, MIGRATIONS[i]);
        db_exec(db, "INSERT INTO migrations (version) VALUES ($1)", DB_INT(i + 1));
    }
}

int migrations_apply(struct error *err) {
    for (int attempt = 1;; attempt++) {
        int r = db_transact_now(apply, NULL, err);
        if (r != -EAGAIN || attempt == ATTEMPTS)
            return r;
        log_warning("%s; trying again", err->message);
        (void)usleep(500000);
    }
}

void migrations_require(struct db *db) {
    if (applied_count(db) < COUNT(MIGRATIONS))
        db_fail(db, &(struct error){-EPROTO, "the database is out of date; run `berth-scheduler migrate`"});
}
