#include "manage.h"

#include "audit.h"
#include "data_keys.h"
#include "master_key.h"
#include "model/credential.h"
#include "model/wire_error.h"
#include "requests.h"
#include "secrets.h"
#include "subjects.h"

#define STALE_WHERE "SELECT node_id, string_agg(id, ' ') AS sandbox_ids FROM sandboxes WHERE reserved AND "

enum {
    TIDY_MAX = 100
};

/* `entry` describes the credential, as far as it is known. */
struct change {
    struct db *db;
    struct request *request;
    const Berth__Manage *asked;
    struct audit entry;
    PGresult *old;
    /* Reserved for the request's value; empty once that has been sent to the vault. */
    struct id reserved;
};

static void note_stale(struct change *change) {
    const struct audit *entry = &change->entry;
    change->request->stale = db_query(
        change->db,
        STALE_WHERE
        "organization_id = $1 AND $2 = ANY (credentials) AND $3 IN ('', project_id) AND $4 IN ('', id) GROUP BY node_id",
        DB_TEXT(entry->organization_id), DB_TEXT(entry->name), DB_TEXT(entry->project_id),
        DB_TEXT(entry->sandbox_id));
}

static bool lock_existing(struct change *change, const char *id) {
    change->old =
        db_query(change->db,
                 "SELECT name, project_id, sandbox_id, secret_id, version, usage FROM credentials"
                 " WHERE id = $1 AND organization_id = $2 AND coalesce(project_id, $3) = $3 FOR UPDATE",
                 DB_TEXT(id), DB_TEXT(change->entry.organization_id), DB_TEXT(change->asked->project_id));
    struct row row = FIRST_ROW(change->old);
    change->entry.credential_id = id;
    if (!row_exists(row))
        return false;
    change->entry.name = row_text(row, "name");
    change->entry.project_id = row_text(row, "project_id");
    change->entry.sandbox_id = row_text(row, "sandbox_id");
    return true;
}

static int store_value(struct change *change, struct id *secret_id, struct error *err) {
    const Berth__PutCredential *put = change->asked->put;
    AUTO(bytes_wipe) struct bytes value = {0};
    if (unseal(master_seal_key(), put->id, put->sealed_value.data, put->sealed_value.len, &value, err) < 0)
        return error_wrap(err, "the value");
    if (credential_value_check(value, err) < 0)
        return err->code;
    *secret_id = TAKE_AS(change->reserved, (struct id){0});
    return secret_put(change->db, secret_id->text, value, err);
}

static int check_room(const struct change *change, struct error *err) {
    const struct audit *entry = &change->entry;
    db_exec(change->db, "SELECT pg_advisory_xact_lock(hashtextextended($1 || $2, 3))",
            DB_TEXT(entry->organization_id), DB_TEXT(entry->name));
    AUTO_ROWS PGresult *rows = db_query(
        change->db,
        "SELECT count(*), min(id) FILTER (WHERE name = $4 AND coalesce(project_id, '') = $2) AS same, $3 = '' OR EXISTS ("
        "  SELECT FROM sandboxes WHERE id = $3 AND project_id = $2 AND state NOT IN ('deleting', 'deleted')) AS scope_exists"
        " FROM credentials WHERE organization_id = $1 AND coalesce(sandbox_id, '') = $3",
        DB_TEXT(entry->organization_id), DB_TEXT(entry->project_id), DB_TEXT(entry->sandbox_id),
        DB_TEXT(entry->name));
    struct row row = FIRST_ROW(rows);
    int most = *entry->sandbox_id ? SANDBOX_CREDENTIALS_MAX : CREDENTIALS_MAX;
    if (!row_bool(row, "scope_exists"))
        return error_set(err, ERR_NOT_FOUND, "there is no sandbox with the id \"%s\"", entry->sandbox_id);
    if (!row_is_null(row, "same"))
        return error_set(err, ERR_CONFLICT, "the name \"%s\" belongs to %s in that scope", entry->name,
                         row_text(row, "same"));
    if (row_int(row, "count") >= most)
        return error_set(err, ERR_QUOTA_EXCEEDED, "the %s already has %d credentials",
                         *entry->sandbox_id ? "sandbox" : "organization", most);
    return 0;
}

static int create(struct change *change, struct bytes usage, struct error *err) {
    const Berth__PutCredential *put = change->asked->put;
    struct audit *entry = &change->entry;
    struct id secret_id;
    if (!credential_name_valid(put->name) ||
        (put->level == LEVEL(SANDBOX) && !id_valid(put->sandbox_id, "sbx_")))
        return error_set(err, ERR_INVALID_REQUEST, "the name or the scope is malformed");
    entry->name = put->name;
    entry->project_id = put->level == LEVEL(ORGANIZATION) ? "" : change->asked->project_id;
    entry->sandbox_id = put->level == LEVEL(SANDBOX) ? put->sandbox_id : "";
    if (check_room(change, err) < 0 || store_value(change, &secret_id, err) < 0)
        return err->code;
    db_exec(
        change->db,
        "INSERT INTO credentials (id, organization_id, project_id, sandbox_id, name, usage, env, secret_id)"
        " VALUES ($1, $2, nullif($3, ''), nullif($4, ''), $5, $6, nullif($7, ''), $8)",
        DB_TEXT(put->id), DB_TEXT(entry->organization_id), DB_TEXT(entry->project_id),
        DB_TEXT(entry->sandbox_id), DB_TEXT(put->name), DB_BYTES(usage.data, usage.size),
        DB_TEXT(put->usage->env), DB_TEXT(secret_id.text));
    return 0;
}

static bool adds_a_host(struct row old, const Berth__Usage *usage) {
    AUTO_PB Berth__Usage *had = row_message(old, "usage", &berth__usage__descriptor);
    for (size_t i = 0; i < usage->n_hosts; i++) {
        bool listed = false;
        for (size_t j = 0; had && j < had->n_hosts; j++)
            listed |= streq(usage->hosts[i], had->hosts[j]);
        if (!listed)
            return true;
    }
    return false;
}

static int update(struct change *change, struct bytes usage, struct error *err) {
    const Berth__PutCredential *put = change->asked->put;
    struct row old = FIRST_ROW(change->old);
    struct id secret_id = id_from(row_text(old, "secret_id"));
    if (row_int(old, "version") != (int64_t)put->version)
        return error_set(err, ERR_CONFLICT, "the credential was changed by another request meanwhile");
    /* Or any API key could have it sent to a server of its own. */
    if (!put->sealed_value.len && adds_a_host(old, put->usage))
        return error_set(err, ERR_INVALID_REQUEST, "to add a host to a credential, give its value again");
    if (put->sealed_value.len && store_value(change, &secret_id, err) < 0)
        return err->code;
    db_exec(
        change->db,
        "UPDATE credentials SET usage = $2, env = nullif($3, ''), secret_id = $4, version = version + 1, updated_at = now() WHERE id = $1",
        DB_TEXT(put->id), DB_BYTES(usage.data, usage.size), DB_TEXT(put->usage->env),
        DB_TEXT(secret_id.text));
    secret_release(change->db, row_text(old, "secret_id"));
    return 0;
}

static int refuse_unknown(struct error *err) {
    return error_set(err, ERR_NOT_FOUND, "there is no such credential");
}

static int serve_put(struct change *change, struct error *err) {
    const Berth__PutCredential *put = change->asked->put;
    change->entry.action = put->version == 0 ? "create" : put->sealed_value.len ? "rotate" : "update";
    if (!id_valid(put->id, CREDENTIAL_ID_PREFIX))
        return refuse_unknown(err);
    if (put->sealed_value.len)
        change->reserved = secret_reserve(change->db, change->entry.organization_id);
    bool exists = lock_existing(change, put->id);
    if (!exists && put->version)
        return refuse_unknown(err);
    if (usage_check(put->usage, err) < 0)
        return err->code;
    AUTO_BYTES struct bytes usage = pb_pack(&put->usage->base);
    /* A create that finds its own id is a repeat. */
    int r = !exists ? create(change, usage, err) : put->version ? update(change, usage, err) : 0;
    if (r == 0)
        note_stale(change);
    return r;
}

static int serve_remove(struct change *change, struct error *err) {
    const char *id = change->asked->remove;
    change->entry.action = "delete";
    if (!id_valid(id, CREDENTIAL_ID_PREFIX) || !lock_existing(change, id))
        return refuse_unknown(err);
    db_exec(change->db, "DELETE FROM credentials WHERE id = $1", DB_TEXT(id));
    secret_release(change->db, row_text(FIRST_ROW(change->old), "secret_id"));
    note_stale(change);
    return 0;
}

static int serve_renamed(struct change *change, struct error *err) {
    change->entry.action = "assign";
    if (!id_valid(change->asked->renamed, "sbx_"))
        return error_set(err, ERR_INVALID_REQUEST, "the sandbox's id is malformed");
    change->entry.sandbox_id = change->asked->renamed;
    change->request->stale =
        db_query(change->db, STALE_WHERE "id = $1 GROUP BY node_id", DB_TEXT(change->asked->renamed));
    return 0;
}

static int serve_key(struct change *change, struct error *err) {
    bool sets = change->asked->action_case == BERTH__MANAGE__ACTION_SET_KEY;
    change->entry.action = sets ? "set_key" : "rotate_key";
    change->entry.project_id = NULL;
    change->entry.name = sets && utf8_valid(change->asked->set_key, strlen(change->asked->set_key))
                             ? change->asked->set_key
                             : NULL;
    return data_keys_rewrap(change->db, change->entry.organization_id, sets ? change->asked->set_key : NULL,
                            err);
}

static int serve(struct db *db, struct request *request, struct error *err) {
    static int (*const ACTIONS[])(struct change *,
                                  struct error *) = {[BERTH__MANAGE__ACTION_PUT] = serve_put,
                                                     [BERTH__MANAGE__ACTION_REMOVE] = serve_remove,
                                                     [BERTH__MANAGE__ACTION_RENAMED] = serve_renamed,
                                                     [BERTH__MANAGE__ACTION_SET_KEY] = serve_key,
                                                     [BERTH__MANAGE__ACTION_REWRAP] = serve_key};
    const Berth__Manage *asked = request->message;
    if ((size_t)asked->action_case >= COUNT(ACTIONS) || !ACTIONS[asked->action_case] ||
        !id_valid(asked->project_id, "prj_") || !id_valid(asked->actor, "key_"))
        return error_set(err, ERR_INVALID_REQUEST, "the request is malformed");
    struct change change = {db, request, asked, {request->sender.text, asked->project_id, asked->actor}};
    int r = ACTIONS[asked->action_case](&change, err);
    if (*change.reserved.text)
        secret_cancel(db, change.reserved.text);
    (void)audit_record(db, change.entry, r, err);
    PQclear(change.old);
    return r;
}

int manage_listen(struct error *err) {
    static const struct request_kind MANAGE = {&berth__manage__descriptor, serve};
    return requests_serve(SUBJECT(SUBJECT_MANAGE, "*"), &MANAGE, err);
}

bool manage_tidy(struct db *db) {
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "DELETE FROM credentials WHERE id IN (SELECT c.id FROM credentials c JOIN sandboxes s ON s.id = c.sandbox_id"
        "  WHERE c.sandbox_id IS NOT NULL AND s.state = 'deleted' LIMIT $1) RETURNING *",
        DB_INT(TIDY_MAX));
    ROW_FOREACH (row, rows) {
        secret_release(db, row_text(row, "secret_id"));
        (void)audit_record(db,
                           (struct audit){row_text(row, "organization_id"), row_text(row, "project_id"),
                                          "berth", "delete", row_text(row, "id"), row_text(row, "name"),
                                          row_text(row, "sandbox_id")},
                           0, NULL);
    }
    return PQntuples(rows) == TIDY_MAX;
}
