#include "db/template.h"

#include "base/text.h"
#include "model/wire_error.h"

int release_find(struct db *db, const char *organization_id, const char *reference, struct release *out,
                 struct error *err) {
    struct template_ref ref;
    if (template_ref_parse(reference, &ref, err) < 0)
        return err->code;
    AUTO_ROWS PGresult *rows =
        *ref.name
            ? db_query(
                  db,
                  "SELECT t.id, r.digest, r.disk_mib, content FROM templates t"
                  " JOIN template_releases r ON r.template_id = t.id LEFT JOIN releases USING (digest)"
                  " WHERE t.name = $2 AND (t.organization_id = $1 OR t.organization_id IS NULL) AND r.digest = coalesce("
                  "   nullif($4, ''), (SELECT digest FROM template_tags WHERE template_id = t.id AND tag = $3))"
                  " ORDER BY t.organization_id NULLS LAST LIMIT 1",
                  DB_TEXT(organization_id), DB_TEXT(ref.name), DB_TEXT(ref.tag), DB_TEXT(ref.digest))
            : db_query(
                  db,
                  "SELECT 0 AS id, digest, 0 AS disk_mib, content FROM releases WHERE digest = $2 AND organization_id = $1"
                  " UNION ALL SELECT 0, digest, disk_mib, NULL FROM template_releases JOIN templates ON id = template_id"
                  "  WHERE digest = $2 AND organization_id IS NULL",
                  DB_TEXT(organization_id), DB_TEXT(ref.digest));
    struct row row = FIRST_ROW(rows);
    if (!row_exists(row))
        return error_set(err, ERR_NOT_FOUND, "there is no template \"%s\"",
                         *reference ? reference : ref.name);
    AUTO_PB Berth__Release *content = row_message(row, "content", &berth__release__descriptor);
    *out = (struct release){.template_id = row_int(row, "id"),
                            .built_in = !content,
                            .resources = resources_with_defaults(content ? content->resources : NULL)};
    out->disk_mib = content ? out->resources.disk_mib : row_int(row, "disk_mib");
    FORMAT(out->digest, "%s", row_text(row, "digest"));
    return 0;
}
