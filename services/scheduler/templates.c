#include "templates.h"

#include "base/fs.h"
#include "base/text.h"
#include "create.h"
#include "model/wire_error.h"
#include "operations.h"
#include "pulls.h"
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
    db_exec(db, "UPDATE releases SET project_id = NULL WHERE digest = $1 AND project_id IS NOT NULL",
            DB_TEXT(release->digest));
}

/* The releases that it had stay for `kept`, an SQL interval, and then while something else needs them. */
static void remove_image(struct db *db, const char *project_id, const char *name, const char *kept) {
    db_exec(
        db,
        "WITH gone AS (DELETE FROM images WHERE project_id = $1 AND name = $2 RETURNING digest, starting_digest)"
        " UPDATE releases r SET check_at = now() + $3::interval FROM gone WHERE r.digest IN (gone.digest, starting_digest)",
        DB_TEXT(project_id), DB_TEXT(name), DB_TEXT(kept));
}

/* `release` has the image's whole config, and becomes the one without its command. */
static int record_image(struct db *db, const char *project_id, const Berth__PutTemplate *put,
                        struct release *release, struct error *err) {
    struct release starting = *release;
    struct image_name name;
    Berth__TemplateConfig config =
        put->config ? *put->config : (Berth__TemplateConfig)BERTH__TEMPLATE_CONFIG__INIT;
    config.n_entrypoint = config.n_command = config.n_ready_command = config.ready_port = 0;
    if (image_name_parse(put->image, DOCKER_HUB, &name, err) < 0 ||
        release_vary(db, &starting, &(Berth__PutTemplate){.config = &config}, release, err) < 0)
        return err->code;
    name_lock(db, project_id, name.text);
    /* A build that is under way may know the old one by its digest alone. */
    remove_image(db, project_id, name.text, "1 day");
    db_exec(
        db,
        "INSERT INTO images (project_id, name, image_digest, digest, starting_digest) VALUES ($1, $2, $3, $4, $5)",
        DB_TEXT(project_id), DB_TEXT(name.text), DB_TEXT(put->image_digest), DB_TEXT(release->digest),
        DB_TEXT(starting.digest));
    db_exec(db,
            "UPDATE releases r SET project_id = $1 WHERE digest IN ($2, $3)"
            " AND NOT EXISTS (SELECT FROM template_releases WHERE digest = r.digest)",
            DB_TEXT(project_id), DB_TEXT(release->digest), DB_TEXT(starting.digest));
    return 0;
}

static int get_release(struct txn *txn, struct owner owner, const Berth__PutTemplate *put,
                       struct release *out, struct error *err) {
    if (*put->source) {
        if (release_hold(txn->db, owner, put->source, out, err) < 0)
            return err->code;
        return put->config || put->resources ? release_vary(txn->db, out, put, out, err) : 0;
    }
    AUTO_SNAPSHOT snapshot = {0};
    if (snapshot_find(txn, owner.project_id, put->snapshot_id, &snapshot, err) < 0 ||
        quota_claim(txn->db, owner.organization_id, (struct claim){.stores = true}, err) < 0)
        return err->code;
    return release_make(txn->db, owner.organization_id, &snapshot, put, out, err);
}

int command_put_template(struct txn *txn, const char *organization_id, const Berth__Command *command,
                         Berth__Operation **operation, struct error *err) {
    const Berth__PutTemplate *put = command->put_template;
    struct template_ref ref;
    struct release release = {0};
    if (revoked_check(txn->db, organization_id, err) < 0 || template_ref_parse(put->name, &ref, err) < 0 ||
        get_release(txn, (struct owner){organization_id, command->project_id}, put, &release, err) < 0 ||
        (*put->image && record_image(txn->db, command->project_id, put, &release, err) < 0))
        return err->code;
    if (*put->image)
        txn_follow_up(txn, pulls_resume, "pulls");
    if (*put->name)
        name_release(txn->db, organization_id, &ref, &release);
    *operation = operation_record_done(txn, command, "put_template", "", NULL,
                                       PATH("{\"digest\":\"%s\"}", release.digest));
    return 0;
}

static int remove_names(struct db *db, struct owner owner, const char *reference, struct error *err) {
    struct template_ref ref = {0};
    (void)template_ref_parse(reference, &ref, &(struct error){0});
    bool whole = streq(reference, ref.name);
    AUTO_ROWS PGresult *own =
        db_query(db, "SELECT id FROM templates WHERE name = $1 AND organization_id = $2 FOR UPDATE",
                 DB_TEXT(ref.name), DB_TEXT(owner.organization_id));
    int64_t id = row_int(FIRST_ROW(own), "id");
    struct release release = {.template_id = id};
    if ((!whole || !id) && release_find(db, owner, reference, &release, err) < 0)
        return err->code;
    if (*release.image) {
        remove_image(db, owner.project_id, release.image, "0");
        return 0;
    }
    if (release.template_id != id || (!id && release.built_in))
        return error_set(err, ERR_FORBIDDEN, "\"%s\" is built in, and cannot be deleted", reference);

    db_exec(
        db,
        "WITH gone AS (DELETE FROM template_tags WHERE template_id = $1 AND ($2 OR tag = $3 OR digest = $4) RETURNING tag)"
        " INSERT INTO removed_tags SELECT $5::text, $6::text, tag FROM gone"
        " UNION SELECT $5, $6, '" DEFAULT_TAG "' WHERE $2 ON CONFLICT DO NOTHING",
        DB_INT(id), DB_BOOL(whole), DB_TEXT(ref.tag), DB_TEXT(ref.digest), DB_TEXT(owner.organization_id),
        DB_TEXT(ref.name));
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
    if (remove_names(txn->db, (struct owner){organization_id, command->project_id},
                     command->delete_template->template_, err) < 0)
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
