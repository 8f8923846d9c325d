#include "names.h"

#include <ctype.h>

#include "db/template.h"
#include "front.h"
#include "model/template.h"
#include "ports.h"
#include "settings/settings.h"
#include "tokens.h"

enum {
    E2B_PAGE_MAX = 100,
    TAGS_MAX = 32
};

struct template_name template_name_of(const char *name) {
    name = path_last(name);
    size_t length = strcspn(name, ":@");
    AUTO_FREE char *bare = text_lower(xmemdup(name, length));
    struct template_name out;
    FORMAT(out.text, "%s%s", streq(bare, "code-interpreter-v1") ? "code-interpreter" : bare,
           streq(name + length, ":default") ? ":" DEFAULT_TAG : name + length);
    if (!*bare || strlen(name) >= sizeof out.text)
        FORMAT(out.text, "?");
    return out;
}

void read_tagged_names(const struct fields *fields, const char *name, struct strings *out) {
    AUTO(strings_done) struct strings tags = {0};
    field_texts(fields, "tags", TAGS_MAX, &tags);
    for (size_t i = 0; i < tags.count && fields->err->code == 0; i++) {
        struct template_name tagged =
            template_name_of(PATH("%.*s:%s", (int)strcspn(name, ":@"), name, tags.items[i]));
        if (strchr(tags.items[i], '/'))
            field_refuse(fields, "tags", "must not hold a slash");
        else if (template_name_check(tagged.text, fields->err) == 0)
            strings_add(out, "%s", tagged.text);
    }
}

struct id build_id_of(const char *uuid) {
    struct id id = {"bld_"};
    char *end = strchr(id.text, '\0');
    for (const char *at = uuid; strlen(uuid) == 36 && *at; at++)
        if (*at != '-')
            *end++ = (char)tolower(*at);
    return text_is(id.text + strlen("bld_"), HEX_DIGITS, 32, 32) ? id : id_from("");
}

static void select_release(struct db *db, const struct call *call, void *arg) {
    struct template_name *name = arg;
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT t.name || '@' || r.digest AS reference FROM templates t JOIN template_releases r ON r.template_id = t.id"
        " WHERE t.name = split_part($3, ':', 1) AND coalesce(t.organization_id, $2) = $2 AND (md5(r.digest)::uuid::text = split_part($3, ':', 2)"
        "  OR r.digest IN (SELECT digest FROM builds WHERE project_id = $1 AND " BUILD_UUID(
            "id") " = split_part($3, ':', 2)))",
        DB_TEXT(call->project_id.text), DB_TEXT(call->organization_id.text), DB_TEXT(name->text));
    if (row_exists(FIRST_ROW(rows)))
        FORMAT(name->text, "%s", row_text(FIRST_ROW(rows), "reference"));
}

int template_resolve(struct script *script, const char *name, struct template_name *out, struct error *err) {
    *out = template_name_of(name);
    if (template_ref_parse(out->text, &(struct template_ref){0}, err) < 0)
        return error_set(err, ERR_NOT_FOUND, "there is no template \"%.100s\"", name);
    return *build_id_of((strchr(out->text, ':') ?: ":") + 1).text
               ? script_query(script, select_release, out, err)
               : 0;
}

struct source_lookup {
    const char *given;
    struct template_name name;
    bool has_host, is_template;
    struct error not_an_image;
};

/*
 * "team/app" has also stood for the template or snapshot "app", under any tag or build id. On Docker Hub the
 * same name is a stranger's.
 */
static bool was_own_name(struct db *db, const struct call *call, const struct source_lookup *lookup) {
    AUTO_FREE char *bare = xmemdup(lookup->name.text, strcspn(lookup->name.text, ":@"));
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT FROM templates WHERE $5 AND name = $3 AND coalesce(organization_id, $1) = $1"
        " UNION ALL SELECT FROM removed_tags WHERE $5 AND name = $3 AND organization_id = $1"
        " UNION ALL SELECT FROM snapshots WHERE project_id = $2 AND origin = 'request' AND label IN ($3, $4) LIMIT 1",
        DB_TEXT(call->organization_id.text), DB_TEXT(call->project_id.text), DB_TEXT(bare),
        DB_TEXT(lookup->given), DB_BOOL(strchr(lookup->given, '/')));
    return row_exists(FIRST_ROW(rows));
}

static void look_up_source(struct db *db, const struct call *call, void *arg) {
    struct source_lookup *lookup = arg;
    struct owner owner = {call->organization_id.text, call->project_id.text};
    struct release release;
    struct image_name image;
    int r = release_find(db, owner, lookup->name.text, &release, &(struct error){0});
    lookup->is_template =
        !lookup->has_host && ((r == 0 && !*release.image) || is_interpreter_template(lookup->name.text));
    if (lookup->is_template)
        return;
    if (image_name_parse(lookup->given, DOCKER_HUB, &image, &(struct error){0}) < 0)
        error_set(&lookup->not_an_image, ERR_NOT_FOUND, "there is no template \"%.100s\"", lookup->given);
    else if (!lookup->has_host && was_own_name(db, call, lookup))
        error_set(
            &lookup->not_an_image, ERR_NOT_FOUND,
            "there is no template \"%.100s\". It is not pulled: a template or snapshot has had the name; for the image, write %.200s",
            lookup->given, image.text);
}

int source_resolve(struct script *script, const char *name, struct source_name *out, struct error *err) {
    struct source_lookup lookup = {name, template_name_of(name)};
    /* A registry's host makes it an image, whatever its last part is called. */
    lookup.has_host = name + strcspn(name, ".:") < path_last(name);
    if (streq(name, DEFAULT_TEMPLATE)) {
        *out = (struct source_name){DEFAULT_TEMPLATE, true};
        return 0;
    }
    if ((!lookup.has_host && template_resolve(script, name, &lookup.name, err) < 0 &&
         err->code != ERR_NOT_FOUND) ||
        script_query(script, look_up_source, &lookup, err) < 0)
        return err->code;
    out->is_template = lookup.is_template;
    FORMAT(out->text, "%s", out->is_template ? lookup.name.text : name);
    return out->is_template ? 0 : (*err = lookup.not_an_image).code;
}

int snapshot_resolve(struct script *script, const char *name, struct id *out, struct error *err) {
    *out = id_from(id_valid(name, SNAPSHOT_ID_PREFIX) ? name : "");
    AUTO_FREE char *label = url_encode(name);
    AUTO_JSON json_t *page = NULL;
    if (*out->text || strlen(name) > LABEL_MAX)
        return 0;
    if (native(script, "GET", PATH("/v1/snapshots?origin=request&limit=1&label=%s", label), NULL, &page,
               err) < 0)
        return err->code;
    *out = id_from(json_member_text(json_array_get(json_object_get(page, "data"), 0), "id"));
    return 0;
}

json_t *e2b_sandbox_json(const struct call *call, const char *sandbox_id, const char *template,
                         bool with_tokens) {
    const char *domain = setting_text("edge.domain");
    json_t *name = json_lossy(template, strcspn(template, ":@"));
    json_t *sandbox = json_pack("{ss so sO ss ss}", "sandboxID", E2B_ID(sandbox_id), "templateID", name,
                                "alias", name, "clientID", "berth", "envdVersion", ENVD_VERSION);
    /* Without a domain a client would use E2B's own, and send its tokens there. */
    if (with_tokens && call->role != ROLE_READ_ONLY)
        (void)json_object_update_new(
            sandbox, json_pack("{ss ss so}", "envdAccessToken", sandbox_token(sandbox_id, GRANT_ACCESS).text,
                               "trafficAccessToken", sandbox_token(sandbox_id, GRANT_TRAFFIC).text, "domain",
                               json_sprintf("%s%s", *domain ? domain : "berth.invalid",
                                            request_tcp_port(call->http))));
    return sandbox;
}

int e2b_page(const struct call *call, int64_t start, int64_t *limit, int64_t *position, struct error *err) {
    const char *asked = query_get(&call->query, "limit"), *token = query_get(&call->query, "nextToken");
    *limit = E2B_PAGE_MAX;
    *position = start;
    if (asked && !text_to_int(asked, 1, E2B_PAGE_MAX, limit))
        return error_set(err, ERR_INVALID_REQUEST, "limit must be a whole number from 1 to %d", E2B_PAGE_MAX);
    if (token && *token && !text_to_int(token, 0, INT64_MAX, position))
        return error_set(err, ERR_INVALID_REQUEST, "nextToken is not one that a list gave");
    return 0;
}

void e2b_answer_page(struct call *call, const PGresult *rows, int64_t limit,
                     json_t *(*to_json)(const struct call *call, struct row row)) {
    call->result = json_array();
    ROW_FOREACH (row, rows)
        if (row.index < limit)
            (void)json_array_append_new(call->result, to_json(call, row));
    if (PQntuples(rows) > limit)
        http_add_header(call->http, "X-Next-Token", "%s",
                        row_text((struct row){rows, (int)limit - 1}, "position"));
}
