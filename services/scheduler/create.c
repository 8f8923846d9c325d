#include "create.h"

#include "base/text.h"
#include "keys.h"
#include "loads.h"
#include "model/policy.h"
#include "model/wire_error.h"
#include "pulls.h"
#include "queue.h"
#include "quotas.h"
#include "releases.h"
#include "revoked.h"

static bool has_variable(const Berth__Environment *env, const char *name) {
    for (size_t i = 0; i < env->n_variables; i++)
        if (streq(env->variables[i]->key, name))
            return true;
    return false;
}

/* Checks the sender's environment, lays it over the snapshot's, and binds the whole to the sandbox. */
static int reseal_env(const struct birth *birth, const char *sandbox_id, struct bytes *out,
                      struct error *err) {
    const struct snapshot *snapshot = birth->snapshot;
    AUTO_PB Berth__Environment *asked = NULL;
    AUTO_PB Berth__Environment *inherited = NULL;
    if (env_open(birth->command->id, birth->asked->sealed_env, &asked, err) < 0 || !asked ||
        env_open(snapshot ? snapshot->sandbox_id.text : "",
                 snapshot ? pb_bytes(snapshot->sealed_env.data, snapshot->sealed_env.size)
                          : pb_bytes(NULL, 0),
                 &inherited, err) < 0 ||
        !inherited)
        return err->code;
    Berth__Environment whole = BERTH__ENVIRONMENT__INIT;
    AUTO_FREE Berth__Pair **pairs = whole.variables =
        xcalloc(asked->n_variables + inherited->n_variables + 1, sizeof(void *));
    for (size_t i = 0; i < inherited->n_variables; i++)
        if (!has_variable(asked, inherited->variables[i]->key))
            pairs[whole.n_variables++] = inherited->variables[i];
    for (size_t i = 0; i < asked->n_variables; i++)
        pairs[whole.n_variables++] = asked->variables[i];
    if (whole.n_variables == 0 || environment_check(&whole, err) < 0)
        return whole.n_variables ? err->code : 0;
    AUTO(bytes_wipe) struct bytes plain = pb_pack(&whole.base);
    return seal(scheduler_key()->public_key, sandbox_id, plain, out, err);
}

int metadata_merge(const char *old, Berth__Pair *const *pairs, size_t count, char **out, struct error *err) {
    AUTO_JSON json_t *object = json_loads(old ?: "{}", 0, NULL) ?: json_object();
    for (size_t i = 0; i < count; i++)
        (void)json_object_set_new(object, pairs[i]->key, json_text(pairs[i]->value));
    if (json_object_size(object) > METADATA_COUNT_MAX)
        return error_set(err, ERR_INVALID_REQUEST, "metadata has more than %d keys", METADATA_COUNT_MAX);
    *out = json_line(object);
    return 0;
}

void credentials_assign(struct db *db, const char *sandbox_id, char *const *names, size_t count) {
    AUTO_JSON json_t *list = json_texts(names, count);
    AUTO_FREE char *text = json_line(list);
    db_exec(db, "UPDATE sandboxes SET credentials = ARRAY(SELECT json_array_elements_text($2)) WHERE id = $1",
            DB_TEXT(sandbox_id), DB_TEXT(text));
}

void name_lock(struct db *db, const char *project_id, const char *name) {
    if (*name)
        db_exec(db, "SELECT pg_advisory_xact_lock(hashtext($1), hashtext($2))", DB_TEXT(project_id),
                DB_TEXT(name));
}

static int claim_name(struct db *db, const char *project_id, const char *name, struct error *err) {
    if (!*name)
        return 0;
    name_lock(db, project_id, name);
    AUTO_ROWS PGresult *rows =
        db_query(db, "SELECT id FROM sandboxes WHERE project_id = $1 AND name = $2 AND state <> 'deleted'",
                 DB_TEXT(project_id), DB_TEXT(name));
    if (row_exists(FIRST_ROW(rows)))
        return error_set(err, ERR_CONFLICT, "the name \"%s\" belongs to %s", name,
                         row_text(FIRST_ROW(rows), "id"));
    return 0;
}

int source_find(struct txn *txn, const char *organization_id, const char *project_id,
                const Berth__CreateSandbox *asked, struct source *out, struct error *err) {
    if (*asked->snapshot_id) {
        if (snapshot_find(txn, project_id, asked->snapshot_id, &out->snapshot, err) < 0)
            return err->code;
        FORMAT(out->digest, "%s", out->snapshot.digest);
        out->resources = resources_over(&out->snapshot.resources, asked->resources);
        out->boot = asked->boot || out->snapshot.kind == KIND(DISK);
        return check_snapshot_size(&out->snapshot, &out->resources, out->boot, err);
    }
    struct release release;
    if (release_hold(txn->db, (struct owner){organization_id, project_id},
                     *asked->image ? asked->image : asked->template_, &release, err) < 0)
        return err->code;
    FORMAT(out->digest, "%s", asked->start && *release.image ? release.starting_digest : release.digest);
    out->resources = resources_over(&release.resources, asked->resources);
    if (out->resources.disk_mib < release.disk_mib)
        return error_set(err, ERR_INVALID_REQUEST,
                         "resources.disk_mib must be at least %jd for this template",
                         (intmax_t)release.disk_mib);
    return 0;
}

void source_done(struct source *source) {
    snapshot_done(&source->snapshot);
}

int sandbox_create(struct txn *txn, const struct birth *birth, Berth__Operation **operation,
                   struct error *err) {
    const Berth__CreateSandbox *asked = birth->asked;
    const Berth__Resources *size = asked->resources;
    const struct snapshot *snapshot = birth->snapshot;
    struct id id = id_new("sbx_"), node_id = {0};
    AUTO_BYTES struct bytes env = {0};
    if (revoked_check(txn->db, birth->organization_id, err) < 0 ||
        reseal_env(birth, id.text, &env, err) < 0 ||
        claim_name(txn->db, birth->project_id, asked->name, err) < 0 ||
        quota_claim(
            txn->db, birth->organization_id,
            (struct claim){.sandboxes = 1,
                           .stores = true,
                           .spare_sandboxes = pull_spare_sandboxes(txn->db, birth->project_id, asked)},
            err) < 0)
        return err->code;
    struct wish wish = {birth->organization_id,
                        demand_for(birth->digest, size, asked->require_kvm, snapshot, birth->boot),
                        asked->queue_timeout_ms};
    int room = birth->awaited ? QUEUE_MUST_WAIT : queue_find_room(txn, &wish, &node_id, err);
    if (room < 0)
        return room;

    AUTO_BYTES struct bytes network =
        asked->network_policy ? pb_pack(&asked->network_policy->base) : (struct bytes){0};
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "INSERT INTO sandboxes (id, organization_id, project_id, name, state, generation, node_id, reserved, template,"
        "  template_digest, vcpu, memory_mib, disk_mib, metadata, sealed_env, require_kvm, family_id, parent_id, source_id, vmm, kvm,"
        "  network_policy, bare, e2b, lease_ms)"
        " SELECT $1, $2, $3, nullif($4, ''), 'creating', 0, $5, $5 <> '', $6, $7, $8, $9, $10, $11, $12, $13, $14, $15,"
        "  nullif($16, ''), coalesce(vmm, 'qemu'), coalesce(kvm, false), $17, $18, coalesce(nullif($19, ''), (SELECT e2b FROM sandboxes WHERE id = $15)), $20"
        " FROM (VALUES (1)) one LEFT JOIN nodes ON id = $5 RETURNING " SANDBOX_COLUMNS,
        DB_TEXT(id.text), DB_TEXT(birth->organization_id), DB_TEXT(birth->project_id), DB_TEXT(asked->name),
        DB_TEXT(node_id.text),
        DB_TEXT(snapshot            ? snapshot->template
                : *asked->template_ ? asked->template_
                                    : DEFAULT_TEMPLATE),
        DB_TEXT(birth->digest), DB_INT(size->vcpu), DB_INT(size->memory_mib), DB_INT(size->disk_mib),
        DB_TEXT(birth->metadata_json), DB_BYTES(env.data, env.size), DB_BOOL(asked->require_kvm),
        DB_TEXT(snapshot ? snapshot->family_id.text : id.text), DB_TEXT(birth->parent_id),
        DB_TEXT(asked->snapshot_id), DB_BYTES(network.data, network.size), DB_BOOL(asked->bare),
        DB_TEXT(asked->e2b_json), DB_INT(asked->lease_ms));
    AUTO_SANDBOX sandbox = {0};
    if (!sandbox_from_row(FIRST_ROW(rows), &sandbox))
        return error_set(err, ERR_INTERNAL, "the sandbox could not be recorded");
    if (asked->n_credentials)
        credentials_assign(txn->db, id.text, asked->credentials, asked->n_credentials);
    sandbox.announced = STATE(UNKNOWN);
    sandbox.policy = policy_over(NULL, asked->policy);
    sandbox_set_ttl(&sandbox, sandbox.policy.ttl_ms);
    struct op op = {id_from(birth->operation_id),
                    &OP_CREATE,
                    "request",
                    birth->command,
                    birth->fork_id,
                    .waits = room == QUEUE_MUST_WAIT,
                    .pull_id = birth->awaited ? asked->pull_id : NULL};
    if (birth->awaited)
        pull_await(txn, &sandbox, birth->awaited);
    else if (op.waits)
        queue_join(txn, &sandbox, &wish, snapshot, birth->boot);
    else
        load_begin(txn, &sandbox, snapshot, birth->boot);
    int r = operation_submit(txn, &sandbox, op, operation, err);
    sandbox_store(txn, &sandbox);
    return r;
}

int command_create(struct txn *txn, const char *organization_id, const Berth__Command *command,
                   Berth__Operation **operation, struct error *err) {
    Berth__CreateSandbox asked = *command->create;
    AUTO(source_done) struct source source = {0};
    AUTO_FREE char *metadata = NULL;
    /* Until its image is there it shows the default size, and no digest. */
    source.resources = resources_with_defaults(asked.resources);
    if ((*asked.pull_id ? pull_check(txn->db, command->project_id, asked.pull_id, err)
                        : source_find(txn, organization_id, command->project_id, &asked, &source, err)) < 0 ||
        metadata_merge(NULL, asked.metadata, asked.n_metadata, &metadata, err) < 0)
        return err->code;
    asked.resources = &source.resources;
    asked.network_policy = asked.network_policy ?: asked.bare ? NULL : source.snapshot.network_policy;
    struct birth birth = {organization_id,
                          command->project_id,
                          command->id,
                          .command = command,
                          .asked = &asked,
                          .metadata_json = metadata,
                          .snapshot = *asked.snapshot_id ? &source.snapshot : NULL,
                          .boot = source.boot,
                          .digest = source.digest,
                          .awaited = *asked.pull_id ? command->create : NULL};
    return sandbox_create(txn, &birth, operation, err);
}

/* Its step has been assigned with its row, or it waits for its image or for room. */
static int start(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    return OP_GOES_ON;
}

static int finish(struct txn *txn, struct sandbox *sandbox, struct op *op, const Berth__Report *report,
                  struct error *err) {
    op->result =
        json_pack("{ss sb}", "sandbox_id", sandbox->id.text, "from_pool", report->outcome->from_pool);
    load_finish(txn, sandbox);
    return OP_SUCCEEDED;
}

const struct op_kind OP_CREATE = {"create_sandbox", start, finish};
