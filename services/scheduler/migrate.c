#include "migrate.h"

#include <unistd.h>

#include "base/embed.h"
#include "base/log.h"

/* Made by the build from schemas/migrations: the array MIGRATIONS, in the order of the files' names. */
#include "migrations.inc"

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
