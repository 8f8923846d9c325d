#include "data_keys.h"

#include "base/text.h"
#include "master_key.h"
#include "model/wire_error.h"

static void make_current(struct db *db, const char *organization_id) {
    struct id id = id_new("dek_");
    AUTO_FREE char *context = xasprintf("%s %s", organization_id, id.text);
    struct secret_key secret;
    random_fill(&secret, sizeof secret);
    AUTO_BYTES struct bytes wrapped = master_wrap(context, (struct bytes){secret.bytes, sizeof secret});
    explicit_bzero(&secret, sizeof secret);
    db_exec(db,
            "INSERT INTO data_keys (id, organization_id, wrapped) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            DB_TEXT(id.text), DB_TEXT(organization_id), DB_BYTES(wrapped.data, wrapped.size));
}

static PGresult *select_key(struct db *db, const char *organization_id, const char *key_id) {
    return db_query(db,
                    "SELECT id, wrapped FROM data_keys"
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
    out->id = id_from(row_text(FIRST_ROW(rows), "id"));
    AUTO_BYTES struct bytes wrapped = row_bytes(FIRST_ROW(rows), "wrapped");
    AUTO(bytes_wipe) struct bytes plain = {0};
    AUTO_FREE char *context = xasprintf("%s %s", organization_id, out->id.text);
    if (!master_unwrap(context, wrapped, &plain) || plain.size != sizeof out->secret)
        return error_set(err, ERR_FORBIDDEN,
                         "the data key %s is damaged, or was wrapped under another master key", out->id.text);
    memcpy(&out->secret, plain.data, plain.size);
    return 0;
}
