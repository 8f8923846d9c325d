#include "data_keys.h"

#include "audit.h"
#include "backends.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/text.h"
#include "master_key.h"
#include "model/wire_error.h"
#include "settings/settings.h"

void data_key_wipe(struct data_key *key) {
    explicit_bzero(&key->secret, sizeof key->secret);
}

/* ---- One key ---- */

static const struct key_holder *holder_of(const char *wrapper, const char **key, struct error *err) {
    static const struct key_holder *const HOLDERS[] = {&hashicorp_transit, &aws_kms};
    for (size_t i = 0; i < COUNT(HOLDERS); i++)
        if ((*key = skip_prefix(wrapper, PATH("%s:", HOLDERS[i]->name))) &&
            text_is(*key, HOLDERS[i]->characters, 1, 256))
            return HOLDERS[i];
    error_set(err, ERR_INVALID_REQUEST,
              "key must be the name of a key in Vault Transit, or a KMS key's id or ARN");
    return NULL;
}

static int ask_holder(const char *wrapper, bool wraps, const char *context, struct bytes in,
                      struct bytes *out, struct error *err) {
    const char *key;
    const struct key_holder *holder = holder_of(wrapper, &key, err);
    if (holder && (wraps ? holder->wrap : holder->unwrap)(key, context, in, out, err) == 0)
        return 0;
    return error_wrap(err, "the organization's key %s %s", wrapper,
                      err->code == ERR_FORBIDDEN ? "is refused" : "cannot be used");
}

/* The caller frees *out. */
static int wrap(const char *wrapper, const char *organization_id, const struct data_key *key,
                struct bytes *out, struct error *err) {
    AUTO_FREE char *context = xasprintf("%s %s", organization_id, key->id.text);
    struct bytes plain = {(uint8_t *)key->secret.bytes, sizeof key->secret};
    if (*wrapper)
        return ask_holder(wrapper, true, context, plain, out, err);
    *out = master_wrap(context, plain);
    return 0;
}

static int unwrap(const char *wrapper, const char *organization_id, struct bytes wrapped,
                  struct data_key *key, struct error *err) {
    AUTO_FREE char *context = xasprintf("%s %s", organization_id, key->id.text);
    AUTO(bytes_wipe) struct bytes plain = {0};
    if (*wrapper && ask_holder(wrapper, false, context, wrapped, &plain, err) < 0)
        return err->code;
    if ((!*wrapper && !master_unwrap(context, wrapped, &plain)) || plain.size != sizeof key->secret)
        return error_set(err, ERR_FORBIDDEN,
                         "the data key %s is damaged, or was wrapped under another master key", key->id.text);
    memcpy(&key->secret, plain.data, plain.size);
    return 0;
}

static int unwrap_row(struct row row, const char *organization_id, struct data_key *out, struct error *err) {
    AUTO_BYTES struct bytes wrapped = row_bytes(row, "wrapped");
    out->id = id_from(row_text(row, "id"));
    return unwrap(row_text(row, "wrapper"), organization_id, wrapped, out, err);
}

/* Keeps others from making or rewrapping its keys until the transaction ends. */
static void lock_keys(struct db *db, const char *organization_id) {
    db_exec(db, "SELECT pg_advisory_xact_lock(hashtextextended($1, 2))", DB_TEXT(organization_id));
}

/* An organization has a data key before it has a key of its own, so a first one is under the master key. */
static void make_current(struct db *db, const char *organization_id) {
    AUTO_DATA_KEY key = {id_new("dek_")};
    AUTO_BYTES struct bytes wrapped = {0};
    random_fill(&key.secret, sizeof key.secret);
    (void)wrap("", organization_id, &key, &wrapped, &(struct error){0});
    db_exec(db,
            "INSERT INTO data_keys (id, organization_id, wrapped) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            DB_TEXT(key.id.text), DB_TEXT(organization_id), DB_BYTES(wrapped.data, wrapped.size));
}

static PGresult *select_key(struct db *db, const char *organization_id, const char *key_id) {
    return db_query(db,
                    "SELECT id, wrapped, wrapper FROM data_keys"
                    " WHERE organization_id = $1 AND (id = $2 OR ($2 = '' AND is_current))",
                    DB_TEXT(organization_id), DB_TEXT(key_id));
}

int data_key_unwrap(struct db *db, const char *organization_id, const char *key_id, struct data_key *out,
                    struct error *err) {
    AUTO_ROWS PGresult *rows = select_key(db, organization_id, key_id);
    if (!row_exists(FIRST_ROW(rows)) && !*key_id) {
        make_current(db, organization_id);
        PQclear(rows);
        rows = select_key(db, organization_id, key_id);
    }
    if (!row_exists(FIRST_ROW(rows)))
        return error_set(err, ERR_FORBIDDEN, "the organization has no data key %s", key_id);
    return unwrap_row(FIRST_ROW(rows), organization_id, out, err);
}

/* ---- An organization's own key ---- */

/* It is opened once, so that a key which may only encrypt does not take the last readable copy. */
static int rewrap_row(struct db *db, struct row row, const char *organization_id, const char *wrapper,
                      struct error *err) {
    AUTO_DATA_KEY key = {0};
    AUTO_BYTES struct bytes wrapped = {0};
    if (unwrap_row(row, organization_id, &key, err) < 0)
        return err->code;
    /* Each query also shows the database that this transaction lives. */
    db_script(db, "SELECT");
    if (wrap(wrapper, organization_id, &key, &wrapped, err) < 0)
        return err->code;
    db_exec(db, "UPDATE data_keys SET wrapped = $2, wrapper = nullif($3, '') WHERE id = $1",
            DB_TEXT(key.id.text), DB_BYTES(wrapped.data, wrapped.size), DB_TEXT(wrapper));
    return unwrap(wrapper, organization_id, wrapped, &key, err);
}

int data_keys_rewrap(struct db *db, const char *organization_id, const char *wrapper, struct error *err) {
    const char *key;
    const struct key_holder *holder = wrapper && *wrapper ? holder_of(wrapper, &key, err) : NULL;
    if (wrapper && *wrapper && (!holder || holder->check(err) < 0))
        return err->code;
    lock_keys(db, organization_id);
    make_current(db, organization_id);
    AUTO_ROWS PGresult *rows =
        db_query(db, "SELECT id, wrapped, wrapper FROM data_keys WHERE organization_id = $1",
                 DB_TEXT(organization_id));
    wrapper = wrapper ?: row_text(FIRST_ROW(rows), "wrapper");
    db_script(db, "SAVEPOINT rewrap");
    ROW_FOREACH (row, rows) {
        if (rewrap_row(db, row, organization_id, wrapper, err) < 0) {
            db_script(db, "ROLLBACK TO rewrap");
            return err->code;
        }
    }
    db_exec(db, "DELETE FROM organization_keys WHERE organization_id = $1", DB_TEXT(organization_id));
    db_exec(db, "INSERT INTO organization_keys (organization_id, key) SELECT $1, $2 WHERE $2 <> ''",
            DB_TEXT(organization_id), DB_TEXT(wrapper));
    return 0;
}

bool data_keys_check_one(struct db *db) {
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT organization_id, key, revoked FROM organization_keys WHERE checked_at <= now() - $1::integer * interval '1 s'"
        " ORDER BY checked_at LIMIT 1 FOR UPDATE SKIP LOCKED",
        DB_INT(setting_int("credential.key_check_s")));
    struct row row = FIRST_ROW(rows);
    if (!row_exists(row))
        return false;
    const char *organization_id = row_text(row, "organization_id");
    AUTO_DATA_KEY key = {0};
    struct error err;
    int r = data_key_unwrap(db, organization_id, "", &key, &err);
    /* A holder that is away has neither refused the key nor granted it. */
    bool was_revoked = row_bool(row, "revoked"), revoked = r == ERR_FORBIDDEN || (r < 0 && was_revoked);
    AUTO_FREE char *problem = r < 0 ? text_printable(err.message) : NULL;
    db_exec(
        db,
        "UPDATE organization_keys SET revoked = $2, problem = $3, checked_at = clock_timestamp() WHERE organization_id = $1",
        DB_TEXT(organization_id), DB_BOOL(revoked), DB_TEXT(problem));
    if (revoked != was_revoked) {
        log_warning("%s: %s", organization_id, problem ?: "its key is granted again");
        (void)audit_record(
            db, (struct audit){organization_id, NULL, "berth", "check_key", .name = row_text(row, "key")}, r,
            &err);
    }
    return true;
}
