#include "data_keys.h"

#include <ctype.h>

#include "base/fs.h"
#include "base/text.h"
#include "model/wire_error.h"
#include "settings/settings.h"

enum {
    WRAP_FORMAT = 1
};

struct wrapped {
    uint8_t format, box[sizeof(struct secret_key) + ENCRYPTED_EXTRA];
};

static struct secret_key master;

int master_key_load(struct error *err) {
    const char *path = setting_text("credential.master_key_file");
    AUTO(bytes_wipe) struct bytes content = {0};
    if (file_read(path, KIB, &content, err) < 0)
        return error_wrap(err, "credential.master_key_file");
    char *text = (char *)(skip_prefix((char *)content.data, "\xef\xbb\xbf") ?: (char *)content.data),
         *end = text;
    for (const char *at = text; *at; at++)
        if (!isspace((unsigned char)*at))
            *end++ = (char)tolower((unsigned char)*at);
    *end = '\0';
    if (hex_decode(text, master.bytes, sizeof master.bytes) != sizeof master.bytes)
        return error_set(err, -EINVAL, "%s must hold 64 hex digits, as `openssl rand -hex 32` prints them",
                         path);
    return 0;
}

static void make_current(struct db *db, const char *organization_id) {
    struct id id = id_new("dek_");
    struct wrapped wrapped = {WRAP_FORMAT};
    AUTO_FREE char *context = xasprintf("%s %s", organization_id, id.text);
    random_fill(wrapped.box + ENCRYPTED_HEAD, sizeof(struct secret_key));
    box_encrypt(&master, TEXT_BYTES(context), wrapped.box, sizeof(struct secret_key));
    db_exec(db,
            "INSERT INTO data_keys (id, organization_id, wrapped) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            DB_TEXT(id.text), DB_TEXT(organization_id), DB_BYTES(&wrapped, sizeof wrapped));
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
    struct wrapped wrapped = {0};
    AUTO_FREE char *context = xasprintf("%s %s", organization_id, out->id.text);
    bool opened = row_copy_bytes(FIRST_ROW(rows), "wrapped", &wrapped, sizeof wrapped) &&
                  wrapped.format == WRAP_FORMAT &&
                  box_decrypt(&master, TEXT_BYTES(context), wrapped.box, sizeof out->secret);
    memcpy(&out->secret, wrapped.box + ENCRYPTED_HEAD, sizeof out->secret);
    explicit_bzero(&wrapped, sizeof wrapped);
    if (!opened)
        return error_set(err, ERR_FORBIDDEN,
                         "the data key %s is damaged, or was wrapped under another master key", out->id.text);
    return 0;
}
