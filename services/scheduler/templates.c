#include "templates.h"

#include "base/fs.h"
#include "base/text.h"
#include "model/wire_error.h"
#include "operations.h"
#include "quotas.h"
#include "releases.h"
#include "revoked.h"

/* `organization_id` is NULL for a built-in one. The template's row orders all changes to its names. */
static void name_release(struct db *db, const char *organization_id, const struct template_ref *ref,
                         const struct release *release) {
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "INSERT INTO templates (name, organization_id) VALUES ($1, $2) ON CONFLICT (name, organization_id)"
        " DO UPDATE SET name = excluded.name RETURNING id",
        DB_TEXT(ref->name), DB_TEXT(organization_id));
    int64_t id = row_int(FIRST_ROW(rows), "id");
    db_exec(
        db,
        "INSERT INTO template_releases (template_id, digest, disk_mib) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
        DB_INT(id), DB_TEXT(release->digest), DB_INT(release->disk_mib));
    db_exec(db,
            "INSERT INTO template_tags (template_id, tag, digest) VALUES ($1, $3, $2)"
            " ON CONFLICT (template_id, tag) DO UPDATE SET digest = excluded.digest",
            DB_INT(id), DB_TEXT(release->digest), DB_TEXT(ref->tag));
}

int command_put_template(struct txn *txn, const char *organization_id, const Berth__Command *command,
                         Berth__Operation **operation, struct error *err) {
    const Berth__PutTemplate *put = command->put_template;
    struct template_ref ref;
    struct release release = {0};
    AUTO_SNAPSHOT snapshot = {0};
    if (revoked_check(txn->db, organization_id, err) < 0 || template_ref_parse(put->name, &ref, err) < 0 ||
        (*put->source ? release_hold(txn->db, organization_id, put->source, &release, err)
                      : snapshot_find(txn, command->project_id, put->snapshot_id, &snapshot, err)
                            ?: quota_claim(txn->db, organization_id, (struct claim){.stores = true}, err) ?: release_make(txn, organization_id, &snapshot, put, &release, err)) < 0)
        return err->code;
    if (*put->name)
        name_release(txn->db, organization_id, &ref, &release);
    *operation = operation_record_done(txn, command, "put_template", "", NULL,
                                       PATH("{\"digest\":\"%s\"}", release.digest));
    return 0;
}

static int remove_names(struct db *db, const char *organization_id, const char *reference,
                        struct error *err) {
    struct template_ref ref;
    if (template_ref_parse(reference, &ref, err) < 0)
        return err->code;
    bool whole = streq(reference, ref.name);
    AUTO_ROWS PGresult *own =
        db_query(db, "SELECT id FROM templates WHERE name = $1 AND organization_id = $2 FOR UPDATE",
                 DB_TEXT(ref.name), DB_TEXT(organization_id));
    int64_t id = row_int(FIRST_ROW(own), "id");
    struct release release = {.template_id = id};
    if ((!whole || !id) && release_find(db, organization_id, reference, &release, err) < 0)
        return err->code;
    if (release.template_id != id || (!id && release.built_in))
        return error_set(err, ERR_FORBIDDEN, "\"%s\" is built in, and cannot be deleted", reference);

    db_exec(db, "DELETE FROM template_tags WHERE template_id = $1 AND ($2 OR tag = $3 OR digest = $4)",
            DB_INT(id), DB_BOOL(whole), DB_TEXT(ref.tag), DB_TEXT(ref.digest));
    db_exec(
        db,
        "WITH gone AS (DELETE FROM template_releases WHERE template_id = $1 AND ($2 OR digest = $3) RETURNING digest)"
        " UPDATE releases SET check_at = now() WHERE digest = $3 OR digest IN (SELECT digest FROM gone)",
        DB_INT(id), DB_BOOL(whole), DB_TEXT(ref.digest));
    db_exec(
        db,
        "DELETE FROM templates WHERE id = $1 AND NOT EXISTS (SELECT FROM template_releases WHERE template_id = $1)",
        DB_INT(id));
    return 0;
}

int command_delete_template(struct txn *txn, const char *organization_id, const Berth__Command *command,
                            Berth__Operation **operation, struct error *err) {
    if (remove_names(txn->db, organization_id, command->delete_template->template_, err) < 0)
        return err->code;
    *operation = operation_record_done(txn, command, "delete_template", "", NULL, "{}");
    return 0;
}

int command_prune_builds(struct txn *txn, const char *organization_id, const Berth__Command *command,
                         Berth__Operation **operation, struct error *err) {
    db_exec(txn->db, MARK_DELETED " WHERE project_id = $1 AND origin = 'build' AND state = 'ready'",
            DB_TEXT(command->project_id));
    *operation = operation_record_done(txn, command, "prune_builds", "", NULL, "{}");
    return 0;
}

struct addition {
    struct template_ref ref;
    struct release release;
};

static void add(struct db *db, void *arg) {
    const struct addition *addition = arg;
    name_release(db, NULL, &addition->ref, &addition->release);
}

int template_add_built_in(const char *name, const char *digest, const char *disk_mib, struct error *err) {
    struct addition addition = {0};
    if (template_ref_parse(name, &addition.ref, err) < 0)
        return err->code;
    if (!streq(addition.ref.name, name) || !digest_valid(digest) ||
        !text_to_int(disk_mib, 1, DISK_MIB_MAX, &addition.release.disk_mib))
        return error_set(err, -EINVAL,
                         "expected a name without a tag, sha256:HEX, and the disk's size in MiB");
    FORMAT(addition.release.digest, "%s", digest);
    return db_transact_now(add, &addition, err);
}
