/* What sandboxes are made from: E2B's templates, their tags, and snapshots, which it counts among them. */
#include "front.h"
#include "handlers.h"
#include "model/template.h"
#include "names.h"
#include "page.h"

struct lookup {
    struct template_name name;
    bool found, built_in;
    /* Of `digest`, which the caller has set. */
    const char *digest;
    struct id build_uuid;
};

static void select_template(struct db *db, const struct call *call, void *arg) {
    struct lookup *lookup = arg;
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT organization_id IS NULL AS built_in, " RELEASE_UUID(
            "t.name",
            "$4") " AS uuid FROM templates t WHERE name = $3 AND coalesce(organization_id, $2) = $2 ORDER BY 1",
        DB_TEXT(call->project_id.text), DB_TEXT(call->organization_id.text), DB_TEXT(lookup->name.text),
        DB_TEXT(lookup->digest));
    lookup->found = row_exists(FIRST_ROW(rows));
    lookup->built_in = row_bool(FIRST_ROW(rows), "built_in");
    lookup->build_uuid = id_from(row_text(FIRST_ROW(rows), "uuid"));
}

/* Templates and snapshots share one space of names, and one call deletes either. */
static int check_no_template(struct script *script, const char *name, const char *advice, struct error *err) {
    struct lookup lookup = {template_name_of(name)};
    lookup.name.text[strcspn(lookup.name.text, ":@")] = '\0';
    if (script_query(script, select_template, &lookup, err) < 0)
        return err->code;
    return lookup.found
               ? error_set(err, ERR_CONFLICT, "\"%.100s\" is also a template's name; %s", name, advice)
               : 0;
}

/* ---- Snapshots. A name is a label. ---- */

static json_t *snapshot_json(const char *id, const char *label) {
    return json_pack("{ss s[s*]}", "snapshotID", id, "names", *label ? label : NULL);
}

int e2b_snapshot(struct script *script, struct error *err) {
    struct call *call = script->call;
    struct fields fields = fields_open(call->body, "name memory", err);
    const char *label = field_text(&fields, "name", LABEL_MAX);
    bool full = field_bool(&fields, "memory", true) && call->sandbox.state != STATE(STOPPED);
    AUTO_JSON json_t *answer = NULL;
    if (err->code < 0 || (*label && check_no_template(script, label, "choose another", err) < 0) ||
        native_operate(script, "POST", SANDBOX_PATH(script, ":snapshot"),
                       json_pack("{ss ss}", "kind", full ? "full" : "disk", "label", label), &answer,
                       err) < 0)
        return err->code;
    call->status = 201;
    call->result = snapshot_json(json_member_text(operation_result(answer), "snapshot_id"), label);
    return 0;
}

static json_t *listed_snapshot(const struct call *call, struct row row) {
    return snapshot_json(row_text(row, "id"), row_text(row, "label"));
}

static int select_snapshots(struct db *db, struct call *call, struct error *err) {
    int64_t limit, position;
    if (page_check_filters(call, "sandboxID name nextToken", NULL, err) < 0 ||
        e2b_page(call, INT64_MAX, &limit, &position, err) < 0)
        return err->code;
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT id, position, label FROM snapshots WHERE project_id = $1 AND state = 'ready' AND origin = 'request' AND position < $2"
        " AND $4 IN ('', sandbox_id, substr(sandbox_id, 5)) AND $5 IN ('', label, id) ORDER BY position DESC LIMIT $3",
        DB_TEXT(call->project_id.text), DB_INT(position), DB_INT(limit + 1),
        DB_TEXT(query_get(&call->query, "sandboxID") ?: ""), DB_TEXT(query_get(&call->query, "name") ?: ""));
    e2b_answer_page(call, rows, limit, listed_snapshot);
    return 0;
}

void e2b_list_snapshots(struct call *call) {
    call_db(call, select_snapshots, call_answer_result);
}

/* ---- Templates. The id of one is its name. ---- */

static int find_template(struct script *script, const char *name, json_t **out, struct error *err) {
    struct template_name template;
    return template_resolve(script, name, &template, err)
               ?: native(script, "GET", PATH("/v1/templates/%s", template.text), NULL, out, err);
}

int e2b_delete_template(struct script *script, struct error *err) {
    const char *name = script->call->parts.items[0];
    struct template_name template;
    struct id snapshot_id;
    if (snapshot_resolve(script, name, &snapshot_id, err) < 0)
        return err->code;
    if (!*snapshot_id.text)
        return template_resolve(script, name, &template, err)
                   ?: native(script, "DELETE", PATH("/v1/templates/%s", template.text), NULL, NULL, err);
    if (!streq(name, snapshot_id.text) &&
        check_no_template(script, name, "delete the snapshot by its id", err) < 0)
        return err->code;
    return native(script, "GET", PATH("/v1/snapshots/%s", snapshot_id.text), NULL, NULL, err)
               ?: native_operate(script, "DELETE", PATH("/v1/snapshots/%s", snapshot_id.text), NULL, NULL,
                                 err);
}

/* A name alone is there if it has any tag. */
int e2b_find_alias(struct script *script, struct error *err) {
    struct call *call = script->call;
    const char *name = call->parts.items[0];
    struct lookup lookup = {template_name_of(name)};
    struct id snapshot_id = {0};
    if (strchr(lookup.name.text, ':') && find_template(script, name, NULL, err) < 0)
        return err->code;
    lookup.name.text[strcspn(lookup.name.text, ":")] = '\0';
    if (script_query(script, select_template, &lookup, err) < 0 ||
        (!lookup.found && snapshot_resolve(script, name, &snapshot_id, err) < 0))
        return err->code;
    if (!lookup.found && !*snapshot_id.text)
        return error_set(err, ERR_NOT_FOUND, "there is no template \"%.100s\"", name);
    call->status = 200;
    call->result = json_pack("{ss sb}", "templateID", lookup.found ? lookup.name.text : snapshot_id.text,
                             "public", lookup.built_in);
    return 0;
}

int e2b_publish(struct script *script, struct error *err) {
    struct fields fields = fields_open(script->call->body, "public", err);
    field_unsupported(&fields, "public", "publishing a template");
    AUTO_JSON json_t *template = NULL;
    if (err->code < 0 || find_template(script, script->call->parts.items[0], &template, err) < 0)
        return err->code;
    script->call->status = 200;
    script->call->result = json_pack("{s[O]}", "names", json_object_get(template, "name"));
    return 0;
}

static json_t *template_json(const struct call *call, struct row row) {
    AUTO_PB Berth__Release *content = row_message(row, "content", &berth__release__descriptor);
    Berth__Resources size = resources_with_defaults(content ? content->resources : NULL);
    const char *name = row_text(row, "name");
    return json_pack("{ss ss si si si sb s[s] s[s] so so sn so sI sI ss ss sb}", "templateID", name,
                     "buildID", row_text(row, "uuid"), "cpuCount", size.vcpu, "memoryMB", size.memory_mib,
                     "diskSizeMB", size.disk_mib, "public", row_bool(row, "built_in"), "aliases", name,
                     "names", name, "createdAt", json_time(row_int(row, "created_at")), "updatedAt",
                     json_time(row_int(row, "updated_at")), "createdBy", "lastSpawnedAt",
                     json_time(row_int(row, "spawned_at")), "spawnCount", (json_int_t)row_int(row, "spawns"),
                     "buildCount", (json_int_t)row_int(row, "releases"), "envdVersion", ENVD_VERSION,
                     "buildStatus", "ready", "isDefault", row_bool(row, "built_in"));
}

static PGresult *query_templates(struct db *db, const struct call *call, const char *name, int64_t position,
                                 int64_t limit) {
    return db_query(
        db,
        "SELECT t.id AS position, t.name, t.organization_id IS NULL AS built_in, content, " RELEASE_UUID(
            "t.name",
            "shown.digest") " AS uuid, h.*, spawns, spawned_at FROM templates t"
                            " CROSS JOIN LATERAL (SELECT count(*) AS releases, micros(min(created_at)) AS created_at, micros(max(created_at)) AS updated_at FROM template_releases WHERE template_id = t.id) h"
                            " CROSS JOIN LATERAL (SELECT digest FROM template_releases r WHERE template_id = t.id ORDER BY"
                            "  EXISTS (SELECT FROM template_tags WHERE template_id = t.id AND digest = r.digest AND tag = '" DEFAULT_TAG
                            "') DESC, created_at DESC LIMIT 1) shown"
                            " LEFT JOIN releases USING (digest) LEFT JOIN (SELECT substring(template FROM '^[^:@]*') AS name, count(*) AS spawns, micros(max(created_at)) AS spawned_at"
                            "  FROM sandboxes WHERE project_id = $1 GROUP BY 1) used USING (name)"
                            " WHERE coalesce(t.organization_id, $2) = $2 AND t.name <> '" EMPTY_TEMPLATE
                            "' AND t.id < $3 AND $5 IN ('', t.name) ORDER BY t.id DESC LIMIT $4",
        DB_TEXT(call->project_id.text), DB_TEXT(call->organization_id.text), DB_INT(position), DB_INT(limit),
        DB_TEXT(name));
}

static int select_detail(struct db *db, struct call *call, struct error *err) {
    AUTO_ROWS PGresult *rows =
        query_templates(db, call, template_name_of(call->parts.items[0]).text, INT64_MAX, 1);
    if (!row_exists(FIRST_ROW(rows)))
        return error_set(err, ERR_NOT_FOUND, "there is no template \"%.100s\"", call->parts.items[0]);
    /* The summary has every field of a build but its status. */
    json_t *build = template_json(call, FIRST_ROW(rows));
    call->result = json_copy(build);
    (void)json_object_set_new(build, "status", json_string("ready"));
    return json_object_set_new(call->result, "defaultBuild", build);
}

void e2b_get_template(struct call *call) {
    call_db(call, select_detail, call_answer_result);
}

/* The first version of the route has no pages. */
static int select_templates(struct db *db, struct call *call, struct error *err) {
    int64_t limit, position;
    if (e2b_page(call, INT64_MAX, &limit, &position, err) < 0)
        return err->code;
    limit = skip_prefix(call->http->path, "/v2/") ? limit : PAGE_MAX;
    AUTO_ROWS PGresult *rows = query_templates(db, call, "", position, limit + 1);
    e2b_answer_page(call, rows, limit, template_json);
    return 0;
}

void e2b_list_templates(struct call *call) {
    call_db(call, select_templates, call_answer_result);
}

/* ---- Tags ---- */

int e2b_assign_tags(struct script *script, struct error *err) {
    struct call *call = script->call;
    struct fields fields = fields_open(call->body, "target tags", err);
    field_require(&fields, "tags");
    const char *target = field_text(&fields, "target", 256);
    struct lookup lookup = {template_name_of(target)};
    AUTO(strings_done) struct strings names = {0};
    read_tagged_names(&fields, lookup.name.text, &names);
    AUTO_JSON json_t *template = NULL;
    if (err->code < 0 || find_template(script, target, &template, err) < 0)
        return err->code;
    lookup.digest = json_member_text(template, "digest");
    lookup.name.text[strcspn(lookup.name.text, ":@")] = '\0';
    for (size_t i = 0; i < names.count; i++)
        if (native(script, "POST", "/v1/templates",
                   json_pack("{ss ss}", "name", names.items[i], "source", lookup.digest), NULL, err) < 0)
            return err->code;
    if (script_query(script, select_template, &lookup, err) < 0)
        return err->code;
    call->status = 201;
    call->result = json_pack("{ss sO}", "buildID", lookup.build_uuid.text, "tags", field(&fields, "tags"));
    return 0;
}

int e2b_remove_tags(struct script *script, struct error *err) {
    struct fields fields = fields_open(script->call->body, "name tags", err);
    AUTO(strings_done) struct strings names = {0};
    read_tagged_names(&fields, template_name_of(field_text(&fields, "name", 256)).text, &names);
    for (size_t i = 0; i < names.count && err->code == 0; i++)
        (void)native(script, "DELETE", PATH("/v1/templates/%s", names.items[i]), NULL, NULL, err);
    return err->code;
}

static json_t *tag_json(const struct call *call, struct row row) {
    return json_pack("{ss ss so}", "tag", row_text(row, "tag"), "buildID", row_text(row, "uuid"), "createdAt",
                     json_time(row_int(row, "created_at")));
}

static int select_tags(struct db *db, struct call *call, struct error *err) {
    struct lookup lookup = {template_name_of(call->parts.items[0])};
    select_template(db, call, &lookup);
    if (!lookup.found)
        return error_set(err, ERR_NOT_FOUND, "there is no template \"%.100s\"", call->parts.items[0]);
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT " E2B_TAG("tag") " AS tag, " RELEASE_UUID(
            "t.name",
            "r.digest") " AS uuid, micros(r.created_at) AS created_at"
                        " FROM templates t JOIN template_tags g ON g.template_id = t.id JOIN template_releases r USING (template_id, digest)"
                        " WHERE t.name = $3 AND t.organization_id IS NOT DISTINCT FROM $2 ORDER BY 1 LIMIT $4",
        DB_TEXT(call->project_id.text), DB_TEXT(lookup.built_in ? NULL : call->organization_id.text),
        DB_TEXT(lookup.name.text), DB_INT(PAGE_MAX));
    e2b_answer_page(call, rows, PAGE_MAX, tag_json);
    return 0;
}

void e2b_list_tags(struct call *call) {
    call_db(call, select_tags, call_answer_result);
}
