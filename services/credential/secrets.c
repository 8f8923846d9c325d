#include "secrets.h"

#include "base/log.h"
#include "base/text.h"
#include "settings/settings.h"

static const struct vault *vault_named(const char *name, struct error *err) {
    static const struct vault *const VAULTS[] = {&builtin_vault, &hashicorp_vault, &aws_vault};
    for (size_t i = 0; i < COUNT(VAULTS); i++)
        if (streq(VAULTS[i]->name, name))
            return VAULTS[i];
    error_set(err, -EAGAIN, "its value is in no vault that this version knows");
    return NULL;
}

int secrets_check(struct error *err) {
    const struct vault *vault = vault_named(setting_text("credential.vault"), err);
    return vault ? vault->check(err) : err->code;
}

struct id secret_reserve(struct db *db, const char *organization_id) {
    struct id id = id_new("sec_");
    /* A write that timed out may still land, so it is looked for only after a while. */
    db_exec(db,
            "INSERT INTO secrets (id, organization_id, vault, collect_at)"
            " VALUES ($1, $2, $3, now() + interval '90 s')",
            DB_TEXT(id.text), DB_TEXT(organization_id), DB_TEXT(setting_text("credential.vault")));
    db_commit_and_continue(db);
    return id;
}

int secret_put(struct db *db, const char *id, struct bytes value, struct error *err) {
    /* The lock ends if the database fails. Only time then keeps the collector from overtaking the write. */
    AUTO_ROWS PGresult *rows =
        db_query(db,
                 "SELECT organization_id, vault FROM secrets"
                 " WHERE id = $1 AND collect_at > clock_timestamp() + interval '1 min' FOR UPDATE",
                 DB_TEXT(id));
    struct row row = FIRST_ROW(rows);
    if (!row_exists(row))
        return error_set(err, -EAGAIN, "the database is too slow");
    const struct vault *vault = vault_named(row_text(row, "vault"), err);
    return vault ? vault->put(db, (struct secret_ref){row_text(row, "organization_id"), id}, value, err)
                 : err->code;
}

void secret_cancel(struct db *db, const char *id) {
    db_exec(db, "DELETE FROM secrets WHERE id = $1", DB_TEXT(id));
}

int secret_get(struct db *db, const char *id, struct bytes *value, struct error *err) {
    AUTO_ROWS PGresult *rows =
        db_query(db, "SELECT organization_id, vault FROM secrets WHERE id = $1", DB_TEXT(id));
    const struct vault *vault = vault_named(row_text(FIRST_ROW(rows), "vault"), err);
    return vault ? vault->get(db, (struct secret_ref){row_text(FIRST_ROW(rows), "organization_id"), id},
                              value, err)
                 : err->code;
}

void secret_release(struct db *db, const char *id) {
    db_exec(db, "UPDATE secrets SET collect_at = now() WHERE id = $1", DB_TEXT(id));
}

bool secrets_collect_one(struct db *db) {
    /* The lock keeps a fork from copying a credential that refers to it. */
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT id, organization_id, vault FROM secrets WHERE collect_at <= now() LIMIT 1 FOR UPDATE SKIP LOCKED");
    struct row row = FIRST_ROW(rows);
    if (!row_exists(row))
        return false;
    const char *id = row_text(row, "id");
    AUTO_ROWS PGresult *users =
        db_query(db, "SELECT FROM credentials WHERE secret_id = $1 LIMIT 1", DB_TEXT(id));
    struct error err;
    const struct vault *vault = vault_named(row_text(row, "vault"), &err);
    /* No result is a failed query, which says nothing of its users. */
    if (!users || row_exists(FIRST_ROW(users))) {
        db_exec(db, "UPDATE secrets SET collect_at = 'infinity' WHERE id = $1", DB_TEXT(id));
    } else if (vault && vault->remove((struct secret_ref){row_text(row, "organization_id"), id}, &err) == 0) {
        db_exec(db, "DELETE FROM secrets WHERE id = $1", DB_TEXT(id));
    } else {
        log_warning("cannot remove %s from its vault yet: %s", id, err.message);
        db_exec(db, "UPDATE secrets SET collect_at = now() + interval '1 min' WHERE id = $1", DB_TEXT(id));
    }
    return true;
}
