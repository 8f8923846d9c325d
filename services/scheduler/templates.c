#include "templates.h"

#include "base/text.h"
#include "model/spec.h"
#include "model/wire_error.h"

int template_resolve(struct db *db, const char *organization_id, const char *reference, struct release *out,
                     struct error *err) {
    struct template_ref ref;
    if (template_ref_parse(reference, &ref, err) < 0)
        return err->code;
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT r.digest, r.disk_mib FROM templates t JOIN template_releases r ON r.template_id = t.id"
        " WHERE t.name = $2 AND (t.organization_id = $1 OR t.organization_id IS NULL) AND r.digest = coalesce("
        "   nullif($4, ''), (SELECT digest FROM template_tags WHERE template_id = t.id AND tag = $3))"
        " ORDER BY t.organization_id NULLS LAST LIMIT 1",
        DB_TEXT(organization_id), DB_TEXT(ref.name), DB_TEXT(ref.tag), DB_TEXT(ref.digest));
    if (!row_exists(FIRST_ROW(rows)))
        return error_set(err, ERR_NOT_FOUND, "there is no template \"%s\"",
                         *reference ? reference : ref.name);
    FORMAT(out->digest, "%s", row_text(FIRST_ROW(rows), "digest"));
    out->disk_mib = row_int(FIRST_ROW(rows), "disk_mib");
    return 0;
}

struct addition {
    const char *name, *digest;
    int64_t disk_mib;
};

static void add(struct db *db, void *arg) {
    const struct addition *addition = arg;
    AUTO_ROWS PGresult *rows =
        db_query(db,
                 "INSERT INTO templates (name) VALUES ($1) ON CONFLICT (name, organization_id)"
                 " DO UPDATE SET name = excluded.name RETURNING id",
                 DB_TEXT(addition->name));
    int64_t id = row_int(FIRST_ROW(rows), "id");
    db_exec(
        db,
        "INSERT INTO template_releases (template_id, digest, disk_mib) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
        DB_INT(id), DB_TEXT(addition->digest), DB_INT(addition->disk_mib));
    db_exec(db,
            "INSERT INTO template_tags (template_id, tag, digest) VALUES ($1, '" DEFAULT_TAG "', $2)"
            " ON CONFLICT (template_id, tag) DO UPDATE SET digest = excluded.digest",
            DB_INT(id), DB_TEXT(addition->digest));
}

int template_add_built_in(const char *name, const char *digest, const char *disk_mib, struct error *err) {
    struct addition addition = {name, digest, 0};
    struct template_ref ref;
    if (template_ref_parse(name, &ref, err) < 0)
        return err->code;
    if (!streq(ref.name, name) || !digest_valid(digest) ||
        !text_to_int(disk_mib, 1, DISK_MIB_MAX, &addition.disk_mib))
        return error_set(err, -EINVAL,
                         "expected a name without a tag, sha256:HEX, and the disk's size in MiB");
    return db_transact_now(add, &addition, err);
}
