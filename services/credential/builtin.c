/* The built-in vault: values in the database, under their organization's data key. */
#include "backends.h"
#include "base/text.h"
#include "data_keys.h"
#include "model/wire_error.h"

static int check(struct error *err) {
    return 0;
}

static int put(struct db *db, struct secret_ref ref, struct bytes value, struct error *err) {
    AUTO_DATA_KEY key = {0};
    if (data_key_unwrap(db, ref.organization_id, "", &key, err) < 0)
        return err->code;
    AUTO_FREE char *context = xasprintf("%s %s", ref.organization_id, ref.id);
    AUTO_BYTES struct bytes wrapped = box_wrap(&key.secret, context, value);
    db_exec(db, "UPDATE secrets SET key_id = $2, wrapped = $3 WHERE id = $1", DB_TEXT(ref.id),
            DB_TEXT(key.id.text), DB_BYTES(wrapped.data, wrapped.size));
    return 0;
}

static int get(struct db *db, struct secret_ref ref, struct bytes *value, struct error *err) {
    AUTO_ROWS PGresult *rows =
        db_query(db, "SELECT key_id, wrapped FROM secrets WHERE id = $1", DB_TEXT(ref.id));
    AUTO_BYTES struct bytes wrapped = row_bytes(FIRST_ROW(rows), "wrapped");
    AUTO_FREE char *context = xasprintf("%s %s", ref.organization_id, ref.id);
    AUTO_DATA_KEY key = {0};
    if (data_key_unwrap(db, ref.organization_id, row_text(FIRST_ROW(rows), "key_id"), &key, err) < 0)
        return err->code;
    return box_unwrap(&key.secret, context, wrapped, value)
               ? 0
               : error_set(err, ERR_FORBIDDEN, "its stored value is damaged");
}

/* It goes with its row. */
static int remove_value(struct secret_ref ref, struct error *err) {
    return 0;
}

const struct vault builtin_vault = {"builtin", check, put, get, remove_value};
