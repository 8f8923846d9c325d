#include "encryption_key.h"

#include "channel/message.h"
#include "manage.h"
#include "json/fields.h"

#define PROVIDERS "vault_transit aws_kms"

static int select_key(struct db *db, struct call *call, struct error *err) {
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT split_part(key, ':', 1) AS provider, substr(key, strpos(key, ':') + 1) AS name, revoked, problem,"
        " micros(checked_at) AS checked_at, micros(updated_at) AS updated_at FROM organization_keys WHERE organization_id = $1",
        DB_TEXT(call->organization_id.text));
    struct row row = FIRST_ROW(rows);
    call->result =
        json_pack("{ss so ss so so so}", "provider", row_exists(row) ? row_text(row, "provider") : "builtin",
                  "key", json_text_or_null(row_text(row, "name")), "state",
                  row_bool(row, "revoked")      ? "revoked"
                  : row_is_null(row, "problem") ? "active"
                                                : "unreachable",
                  "problem", json_text_or_null(row_text(row, "problem")), "checked_at",
                  json_time(row_int(row, "checked_at")), "wrapped_at", json_time(row_int(row, "updated_at")));
    return 0;
}

void serve_get_encryption_key(struct call *call) {
    call_db(call, select_key, call_answer_result);
}

void serve_set_encryption_key(struct call *call) {
    struct error err;
    struct fields fields = fields_open(call->body, "provider key", &err);
    field_require(&fields, "provider");
    field_require(&fields, "key");
    (void)field_choice(&fields, "provider", PROVIDERS);
    if (!*field_text(&fields, "provider", 64))
        field_refuse(&fields, "provider", "must be one of: " PROVIDERS);
    AUTO_FREE char *wrapper =
        xasprintf("%s:%s", field_text(&fields, "provider", 64), field_text(&fields, "key", 256));
    if (err.code < 0)
        call_fail(call, &err);
    else
        manage_submit(call, MANAGE(SET_KEY, set_key, wrapper), serve_get_encryption_key);
}

void serve_delete_encryption_key(struct call *call) {
    manage_submit(call, MANAGE(SET_KEY, set_key, ""), serve_get_encryption_key);
}

void serve_rotate_encryption_key(struct call *call) {
    manage_submit(call, MANAGE(REWRAP, rewrap, PB_EMPTY), serve_get_encryption_key);
}
