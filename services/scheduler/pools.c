#include "pools.h"

#include "base/text.h"
#include "create.h"
#include "loads.h"
#include "model/platform.h"
#include "model/wire_error.h"
#include "releases.h"
#include "revoked.h"

enum {
    POOLS_MAX = 64,
    /* Well within what the bus carries. */
    PLAN_BYTES_MAX = 600000
};

static int find_source(struct txn *txn, const char *organization_id, const char *project_id,
                       const Berth__SetPool *pool, struct source *out, struct error *err) {
    Berth__CreateSandbox asked = {.template_ = pool->template_,
                                  .snapshot_id = pool->snapshot_id,
                                  .resources = pool->resources,
                                  .image = ""};
    if (source_find(txn, organization_id, project_id, &asked, out, err) < 0)
        return err->code;
    if (*pool->snapshot_id && (out->boot || !out->snapshot.durable))
        return error_set(err, ERR_FAILED_PRECONDITION, "a pool needs a snapshot that is full and durable");
    return 0;
}

int command_set_pool(struct txn *txn, const char *organization_id, const Berth__Command *command,
                     Berth__Operation **operation, struct error *err) {
    const Berth__SetPool *pool = command->set_pool;
    Berth__Resources size = resources_over(&(Berth__Resources){0}, pool->resources);
    AUTO(source_done) struct source source = {0};
    if (pool->size && find_source(txn, organization_id, command->project_id, pool, &source, err) < 0)
        return err->code;
    AUTO_ROWS PGresult *rows = db_query(
        txn->db,
        "WITH changed AS (UPDATE warm_pools SET size = $8"
        "    WHERE (project_id, template, snapshot_id, vcpu, memory_mib, disk_mib) = ($2, $3, $4, $5, $6, $7) RETURNING size),"
        " added AS (INSERT INTO warm_pools (organization_id, project_id, template, snapshot_id, vcpu, memory_mib, disk_mib, size)"
        "    SELECT $1, $2, $3, $4, $5, $6, $7, $8 WHERE $8 > 0 AND (SELECT count(*) FROM warm_pools) < $9"
        "    ON CONFLICT DO NOTHING RETURNING size)"
        " SELECT FROM changed UNION ALL SELECT FROM added",
        DB_TEXT(organization_id), DB_TEXT(command->project_id), DB_TEXT(pool->template_),
        DB_TEXT(pool->snapshot_id), DB_INT(size.vcpu), DB_INT(size.memory_mib), DB_INT(size.disk_mib),
        DB_INT(pool->size), DB_INT(POOLS_MAX));
    if (pool->size && !row_exists(FIRST_ROW(rows)))
        return error_set(err, ERR_QUOTA_EXCEEDED, "the installation already has %d pools", POOLS_MAX);
    db_exec(txn->db, "DELETE FROM warm_pools WHERE size = 0");
    *operation = operation_record_done(txn, command, "set_pool", "", NULL, "{}");
    return 0;
}

/* NULL if that node is to keep none. */
static Berth__Load *plan_one(struct txn *txn, struct row row, const char *platform) {
    char *organization_id = row_text(row, "organization_id");
    Berth__Resources size = resources_from_row(row);
    Berth__SetPool pool = {.template_ = row_text(row, "template"),
                           .snapshot_id = row_text(row, "snapshot_id"),
                           .resources = &size};
    AUTO(source_done) struct source source = {0};
    struct error err;
    int r = find_source(txn, organization_id, row_text(row, "project_id"), &pool, &source, &err);
    struct id stock =
        r < 0 ? id_from("") : stock_key(source.digest, &source.resources, source.snapshot.image_id.text);
    if (r == ERR_NOT_FOUND)
        db_exec(txn->db, "DELETE FROM warm_pools WHERE position = $1", DB_INT(row_int(row, "position")));
    else if (!streq(stock.text, row_text(row, "stock")))
        db_exec(txn->db, "UPDATE warm_pools SET stock = $2 WHERE position = $1",
                DB_INT(row_int(row, "position")), DB_TEXT(stock.text));
    if (r < 0 || revoked_check(txn->db, organization_id, &err) < 0 ||
        (*pool.snapshot_id && !platform_can_load(platform, source.snapshot.platform)))
        return NULL;
    Berth__SandboxSpec spec = {
        .template_digest = source.digest, .resources = &source.resources, .organization_id = organization_id};
    return load_describe(txn->db, (Berth__Load){0}, spec, *pool.snapshot_id ? &source.snapshot : NULL);
}

Berth__NodePlan *pools_plan(struct txn *txn, const char *platform) {
    struct release standard = {.resources = resources_with_defaults(NULL)};
    (void)release_find(txn->db, (struct owner){"", ""}, DEFAULT_TEMPLATE, &standard, &(struct error){0});
    AUTO(strings_done) struct strings revoked = {0};
    revoked_list(txn->db, &revoked);
    Berth__PlannedPool pools[POOLS_MAX], *list[POOLS_MAX];
    Berth__NodePlan plan = BERTH__NODE_PLAN__INIT;
    plan.template_digest = standard.digest;
    plan.resources = &standard.resources;
    plan.revoked_organizations = revoked.items;
    plan.n_revoked_organizations = revoked.count;
    plan.pools = list;

    AUTO_ROWS PGresult *rows =
        db_query(txn->db, "SELECT * FROM warm_pools ORDER BY position LIMIT $1", DB_INT(POOLS_MAX));
    ROW_FOREACH (row, rows) {
        Berth__PlannedPool *pool = list[plan.n_pools] = &pools[plan.n_pools];
        *pool = (Berth__PlannedPool)BERTH__PLANNED_POOL__INIT;
        pool->size = row_int(row, "size");
        if (protobuf_c_message_get_packed_size(&plan.base) < PLAN_BYTES_MAX &&
            (pool->load = plan_one(txn, row, platform)))
            plan.n_pools++;
    }
    Berth__NodePlan *copy = pb_copy(&plan.base);
    while (plan.n_pools)
        pb_free(pools[--plan.n_pools].load);
    return copy;
}
