#include "db/template.h"

#include "base/text.h"
#include "model/wire_error.h"
#include "settings/settings.h"

enum {
    /* Of the names that a mistyped one is compared with. */
    COMPARED_MAX = 2000
};

static PGresult *select_template(struct db *db, struct owner owner, const struct template_ref *ref) {
    if (*ref->name)
        return db_query(
            db,
            "SELECT t.id, r.digest, r.disk_mib, content FROM templates t"
            " JOIN template_releases r ON r.template_id = t.id LEFT JOIN releases USING (digest)"
            " WHERE t.name = $2 AND (t.organization_id = $1 OR t.organization_id IS NULL) AND r.digest = coalesce("
            "   nullif($4, ''), (SELECT digest FROM template_tags WHERE template_id = t.id AND tag = $3))"
            " ORDER BY t.organization_id NULLS LAST LIMIT 1",
            DB_TEXT(owner.organization_id), DB_TEXT(ref->name), DB_TEXT(ref->tag), DB_TEXT(ref->digest));
    return db_query(
        db,
        "SELECT 0 AS id, digest, 0 AS disk_mib, content FROM releases"
        "  WHERE digest = $2 AND organization_id = $1 AND coalesce(project_id, $3) = $3"
        " UNION ALL SELECT 0, digest, disk_mib, NULL FROM template_releases JOIN templates ON id = template_id"
        "  WHERE digest = $2 AND organization_id IS NULL",
        DB_TEXT(owner.organization_id), DB_TEXT(ref->digest), DB_TEXT(owner.project_id));
}

static bool take_release(struct row row, struct release *out) {
    if (!row_exists(row))
        return false;
    AUTO_PB Berth__Release *content = row_message(row, "content", &berth__release__descriptor);
    *out = (struct release){.template_id = row_int(row, "id"),
                            .built_in = !content,
                            .resources = resources_with_defaults(content ? content->resources : NULL)};
    out->disk_mib = content ? out->resources.disk_mib : row_int(row, "disk_mib");
    FORMAT(out->digest, "%s", row_text(row, "digest"));
    return true;
}

static bool find_image(struct db *db, struct owner owner, const char *reference, struct release *out) {
    struct image_name image;
    if (image_for_name(db, owner.organization_id, reference, &image, &(struct error){0}) < 0)
        return false;
    AUTO_ROWS PGresult *rows = db_query(db,
                                        "SELECT 0 AS id, digest, starting_digest, content FROM images i"
                                        " JOIN releases USING (digest) WHERE i.project_id = $1 AND name = $2",
                                        DB_TEXT(owner.project_id), DB_TEXT(image.text));
    if (!take_release(FIRST_ROW(rows), out))
        return false;
    FORMAT(out->image, "%s", image.text);
    FORMAT(out->starting_digest, "%s", row_text(FIRST_ROW(rows), "starting_digest"));
    return true;
}

static int refuse_unknown(struct db *db, const char *organization_id, const char *reference,
                          struct error *err) {
    AUTO_ROWS PGresult *rows =
        db_query(db,
                 "SELECT name || CASE tag WHEN '" DEFAULT_TAG "' THEN '' ELSE ':' || tag END AS name"
                 " FROM templates JOIN template_tags ON template_id = id"
                 " WHERE coalesce(organization_id, $1) = $1 AND name <> '" EMPTY_TEMPLATE
                 "' ORDER BY id DESC LIMIT $2",
                 DB_TEXT(organization_id), DB_INT(COMPARED_MAX));
    const char *nearest = NULL;
    size_t least = SIZE_MAX;
    ROW_FOREACH (row, rows) {
        size_t distance = text_distance(reference, row_text(row, "name"));
        nearest = distance < least ? row_text(row, "name") : nearest;
        least = MIN(least, distance);
    }
    return error_set(err, ERR_NOT_FOUND, "there is no template \"%.140s\"%s%s",
                     *reference ? reference : DEFAULT_TEMPLATE, nearest ? "; the nearest is " : "",
                     nearest ?: "");
}

int release_find(struct db *db, struct owner owner, const char *reference, struct release *out,
                 struct error *err) {
    struct template_ref ref;
    if (template_or_image_check(reference, err) < 0)
        return err->code;
    if (template_ref_parse(reference, &ref, &(struct error){0}) == 0) {
        AUTO_ROWS PGresult *rows = select_template(db, owner, &ref);
        if (take_release(FIRST_ROW(rows), out))
            return 0;
    }
    return find_image(db, owner, reference, out) ? 0
                                                 : refuse_unknown(db, owner.organization_id, reference, err);
}

int image_for_name(struct db *db, const char *organization_id, const char *reference, struct image_name *out,
                   struct error *err) {
    struct template_ref ref;
    if (image_name_parse(reference, setting_text("build.default_registry"), out, err) < 0)
        return err->code;
    if (template_ref_parse(reference, &ref, &(struct error){0}) < 0)
        return 0;
    if (streq(ref.name, DEFAULT_TEMPLATE) || streq(ref.name, EMPTY_TEMPLATE))
        return error_set(err, ERR_NOT_FOUND, "the name is that of a built-in template");
    AUTO_ROWS PGresult *rows = db_query(
        db, "SELECT FROM removed_tags WHERE organization_id = $1 AND name = $2 AND $3 IN ('', tag) LIMIT 1",
        DB_TEXT(organization_id), DB_TEXT(ref.name), DB_TEXT(ref.tag));
    if (row_exists(FIRST_ROW(rows)))
        return error_set(err, ERR_NOT_FOUND, "a removed template had the name; for the image, write %.200s",
                         out->text);
    return 0;
}
