#include "create.h"

#include "keys.h"
#include "model/spec.h"
#include "model/wire_error.h"
#include "nodes.h"
#include "sandboxes.h"
#include "templates.h"
#include "json/json.h"

/* Checks the sender's environment, and binds it to the sandbox instead of the command. */
static int reseal_env(const Berth__Command *command, const char *sandbox_id, struct bytes *out,
                      struct error *err) {
    ProtobufCBinaryData sealed = command->create->sealed_env;
    AUTO(bytes_wipe) struct bytes plain = {0};
    if (sealed.len == 0)
        return 0;
    if (unseal(scheduler_key(), command->id, sealed.data, sealed.len, &plain, err) < 0)
        return error_wrap(err, "sealed_env");
    AUTO_PB Berth__Environment *env = pb_unpack(&berth__environment__descriptor, plain.data, plain.size);
    /* Its size is checked apart, since fields that the schema lacks would be passed on too. */
    if (!env || plain.size > (size_t)ENV_BYTES_MAX * 3 / 2)
        return error_set(err, ERR_INVALID_REQUEST, "sealed_env holds no Environment");
    return environment_check(env, err) ?: seal(scheduler_key()->public_key, sandbox_id, plain, out, err);
}

static char *metadata_json(const Berth__CreateSandbox *create) {
    AUTO_JSON json_t *object = json_object();
    for (size_t i = 0; i < create->n_metadata; i++)
        (void)json_object_set_new(object, create->metadata[i]->key, json_text(create->metadata[i]->value));
    return json_line(object);
}

static int claim_name(struct db *db, const char *project_id, const char *name, struct error *err) {
    if (!*name)
        return 0;
    db_exec(db, "SELECT pg_advisory_xact_lock(hashtext($1), hashtext($2))", DB_TEXT(project_id),
            DB_TEXT(name));
    AUTO_ROWS PGresult *rows =
        db_query(db, "SELECT id FROM sandboxes WHERE project_id = $1 AND name = $2 AND state <> 'deleted'",
                 DB_TEXT(project_id), DB_TEXT(name));
    if (row_exists(FIRST_ROW(rows)))
        return error_set(err, ERR_CONFLICT, "the name \"%s\" belongs to %s", name,
                         row_text(FIRST_ROW(rows), "id"));
    return 0;
}

int command_create(struct txn *txn, const char *organization_id, const Berth__Command *command,
                   Berth__Operation **operation, struct error *err) {
    const Berth__CreateSandbox *create = command->create;
    Berth__Resources size = resources_with_defaults(create->resources);
    struct id id = id_new("sbx_"), node_id;
    struct release release;
    AUTO_BYTES struct bytes env = {0};
    if (create_check(create, err) < 0 || reseal_env(command, id.text, &env, err) < 0 ||
        template_resolve(txn->db, organization_id, create->template_, &release, err) < 0)
        return err->code;
    if (size.disk_mib < release.disk_mib)
        return error_set(err, ERR_INVALID_REQUEST,
                         "resources.disk_mib must be at least %jd for this template",
                         (intmax_t)release.disk_mib);
    if (claim_name(txn->db, command->project_id, create->name, err) < 0 ||
        node_reserve(txn->db, (struct demand){size.memory_mib, create->require_kvm}, &node_id, err) < 0)
        return err->code;

    AUTO_FREE char *metadata = metadata_json(create);
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "INSERT INTO sandboxes (id, organization_id, project_id, name, state, version, generation, node_id, reserved,"
        "  operation_id, template, template_digest, vcpu, memory_mib, disk_mib, metadata, sealed_env, vmm, kvm)"
        " SELECT $1, $2, $3, nullif($4, ''), 'creating', 1, 1, id, true, $6, $7, $8, $9, $10, $11, $12, $13, vmm, kvm"
        " FROM nodes WHERE id = $5 RETURNING " SANDBOX_COLUMNS,
        DB_TEXT(id.text), DB_TEXT(organization_id), DB_TEXT(command->project_id), DB_TEXT(create->name),
        DB_TEXT(node_id.text), DB_TEXT(command->id),
        DB_TEXT(*create->template_ ? create->template_ : DEFAULT_TEMPLATE), DB_TEXT(release.digest),
        DB_INT(size.vcpu), DB_INT(size.memory_mib), DB_INT(size.disk_mib), DB_TEXT(metadata),
        DB_BYTES(env.data, env.size));
    AUTO(sandbox_done) struct sandbox sandbox = {0};
    (void)sandbox_from_row(FIRST_ROW(rows), &sandbox);
    *operation = operation_begin(txn, command, "create_sandbox", id.text);
    sandbox_assign(txn, &sandbox);
    sandbox_announce(txn, &sandbox, *operation);
    return 0;
}
