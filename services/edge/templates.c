#include "templates.h"

#include "channel/message.h"
#include "command.h"
#include "db/template.h"
#include "page.h"
#include "pulls.h"
#include "json/template.h"

#define TAGS_OF_T                                                                                            \
    "(SELECT coalesce(json_object_agg(tag, digest ORDER BY tag), '{}') FROM template_tags WHERE template_id = t.id) AS tags"

static json_t *json_column(struct row row, const char *column) {
    return json_loads(row_text(row, column), 0, NULL) ?: json_object();
}

static json_t *summary_json(struct row row) {
    return json_pack("{ss sb so}", "name", row_text(row, "name"), "built_in", row_bool(row, "built_in"),
                     "tags", json_column(row, "tags"));
}

static int select_page(struct db *db, struct call *call, struct error *err) {
    struct page page;
    if (page_read(call, "", NULL, &page, err) < 0)
        return err->code;
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT id AS position, name, organization_id IS NULL AS built_in, " TAGS_OF_T
        " FROM templates t WHERE (organization_id = $1 OR organization_id IS NULL) AND id < $2 ORDER BY id DESC LIMIT $3",
        DB_TEXT(call->organization_id.text), DB_INT(page.cursor), DB_INT(page.limit + 1));
    call->result = page_of_rows(rows, page.limit, summary_json);
    return 0;
}

void serve_list_templates(struct call *call) {
    call_db(call, select_page, call_answer_result);
}

static int describe(struct db *db, struct call *call, const char *reference, struct error *err) {
    struct release release = {0};
    if (release_find(db, (struct owner){call->organization_id.text, call->project_id.text}, reference,
                     &release, err) < 0)
        return err->code;
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT t.name, content IS NULL AS built_in, " TAGS_OF_T ", content,"
        "  EXISTS (SELECT FROM template_releases WHERE digest = $2) AS named,"
        "  (SELECT image_digest FROM images WHERE project_id = $4 AND name = $5) AS image_digest"
        " FROM (VALUES (1)) one LEFT JOIN templates t ON t.id = $1 LEFT JOIN releases ON digest = $3",
        DB_INT(release.template_id), DB_TEXT(release.digest),
        DB_TEXT(*release.image ? release.starting_digest : release.digest), DB_TEXT(call->project_id.text),
        DB_TEXT(release.image));
    AUTO_ROWS PGresult *history = db_query(
        db,
        "SELECT digest, micros(created_at) AS at FROM template_releases WHERE template_id = $1 ORDER BY created_at DESC LIMIT $2",
        DB_INT(release.template_id), DB_INT(PAGE_MAX));
    json_t *releases = json_array();
    ROW_FOREACH (row, history)
        (void)json_array_append_new(releases, json_pack("{ss so}", "digest", row_text(row, "digest"),
                                                        "created_at", json_time(row_int(row, "at"))));
    struct row row = FIRST_ROW(rows);
    AUTO_PB Berth__Release *content = row_message(row, "content", &berth__release__descriptor);
    call->result = summary_json(row);
    (void)json_object_update_new(
        call->result,
        json_pack("{ss so so sb so so so}", "digest", release.digest, "image",
                  json_text_or_null(release.image), OR_NULL("image_digest"), "named", row_bool(row, "named"),
                  "resources", json_resources(&release.resources), "config",
                  json_template_config(content ? content->config : NULL), "releases", releases));
    return 0;
}

/* Clients may have escaped its ":" or "@". The caller frees it. */
static char *reference_of(const struct call *call) {
    return url_decode(call->path_rest) ?: xstrdup("?");
}

static int select_one(struct db *db, struct call *call, struct error *err) {
    AUTO_FREE char *reference = reference_of(call);
    return describe(db, call, reference, err);
}

void serve_get_template(struct call *call) {
    call_db(call, select_one, call_answer_result);
}

static int select_made(struct db *db, struct call *call, struct error *err) {
    AUTO_ROWS PGresult *rows =
        db_query(db, "SELECT result ->> 'digest' AS digest FROM operations WHERE id = $1",
                 DB_TEXT(call->path_id.text));
    const char *name = json_member_text(call->body, "name");
    AUTO_FREE char *reference = xasprintf("%.*s%s%s", (int)strcspn(name, ":"), name, *name ? "@" : "",
                                          row_text(FIRST_ROW(rows), "digest"));
    call->status = 201;
    return describe(db, call, reference, err);
}

static void answer_made(struct call *call) {
    call_db(call, select_made, call_answer_result);
}

/* It runs twice for a source: a request is checked before anything is pulled for it. */
static void submit_template(struct call *call, struct pull *pull) {
    struct error err;
    struct fields fields =
        fields_open(call->body, "name source snapshot_id resources config image image_digest", &err);
    Berth__Resources resources = field_resources(&fields);
    AUTO_PB Berth__TemplateConfig *config = field_template_config(&fields);
    Berth__PutTemplate put = BERTH__PUT_TEMPLATE__INIT;
    put.name = field_text(&fields, "name", 256);
    put.source = pull && *pull->image ? pull->image : field_text(&fields, "source", IMAGE_NAME_MAX);
    put.snapshot_id = field_text(&fields, "snapshot_id", 63);
    put.image = field_text(&fields, "image", IMAGE_NAME_MAX);
    put.image_digest = field_text(&fields, "image_digest", 80);
    put.resources = field(&fields, "resources") ? &resources : NULL;
    put.config = config;
    Berth__Command *command = COMMAND(PUT_TEMPLATE, put_template, &put);
    if (!pull && *put.source && err.code == 0 && command_check(command, &err) == 0)
        pull_finish(call, put.source, submit_template);
    else
        command_submit_checked(call, command, answer_made, &err);
}

void serve_put_template(struct call *call) {
    submit_template(call, NULL);
}

void serve_delete_template(struct call *call) {
    AUTO_FREE char *reference = reference_of(call);
    Berth__DeleteTemplate action = BERTH__DELETE_TEMPLATE__INIT;
    action.template_ = reference;
    struct error err = {0};
    (void)template_or_image_check(action.template_, &err);
    command_submit_checked(call, COMMAND(DELETE_TEMPLATE, delete_template, &action), call_answer_ok, &err);
}

void serve_prune_builds(struct call *call) {
    struct error err;
    (void)fields_open(call->body, "", &err);
    command_submit_checked(call, COMMAND(PRUNE_BUILDS, prune_builds, PB_EMPTY), call_answer_ok, &err);
}

/* ---- Pools ---- */

static json_t *pool_json(struct row row) {
    static const char *const SIZES[] = {"vcpu", "memory_mib", "disk_mib"};
    json_t *resources = json_object();
    for (size_t i = 0; i < COUNT(SIZES); i++)
        if (row_int(row, SIZES[i]))
            (void)json_object_set_new(resources, SIZES[i], json_integer(row_int(row, SIZES[i])));
    return json_pack("{so so so sI sI}", "template", json_text_or_null(row_text(row, "template")),
                     "snapshot_id", json_text_or_null(row_text(row, "snapshot_id")), "resources", resources,
                     "size", (json_int_t)row_int(row, "size"), "ready", (json_int_t)row_int(row, "ready"));
}

static int select_pools(struct db *db, struct call *call, struct error *err) {
    struct page page;
    if (page_read(call, "", NULL, &page, err) < 0)
        return err->code;
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT *, (SELECT sum(cardinality(array_positions(warm, stock))) FROM nodes WHERE seen_at > now() - interval '30 s') AS ready"
        " FROM warm_pools WHERE project_id = $1 AND position < $2 ORDER BY position DESC LIMIT $3",
        DB_TEXT(call->project_id.text), DB_INT(page.cursor), DB_INT(page.limit + 1));
    call->result = page_of_rows(rows, page.limit, pool_json);
    return 0;
}

void serve_list_pools(struct call *call) {
    call_db(call, select_pools, call_answer_result);
}

/* As submit_template(). */
static void submit_pool(struct call *call, struct pull *pull) {
    struct error err;
    struct fields fields = fields_open(call->body, "template snapshot_id resources size", &err);
    field_require(&fields, "size");
    Berth__Resources resources = field_resources(&fields);
    Berth__SetPool pool = BERTH__SET_POOL__INIT;
    pool.template_ = field_text(&fields, "template", IMAGE_NAME_MAX);
    pool.snapshot_id = field_text(&fields, "snapshot_id", 63);
    pool.resources = &resources;
    pool.size = field_int(&fields, "size", 0, POOL_SIZE_MAX, 0);
    Berth__Command *command = COMMAND(SET_POOL, set_pool, &pool);
    if (!pull && *pool.template_ && pool.size && err.code == 0 && command_check(command, &err) == 0)
        pull_finish(call, pool.template_, submit_pool);
    else
        command_submit_checked(call, command, call_answer_ok, &err);
}

void serve_set_pool(struct call *call) {
    submit_pool(call, NULL);
}
