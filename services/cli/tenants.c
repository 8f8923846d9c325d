/* org, project, key and audit. */
#include "base/fs.h"
#include "commands.h"
#include "http/url.h"
#include "listing.h"

#define ORG_COLUMNS                                                                                                         \
    "ID=id NAME=name SANDBOXES=usage.sandboxes QUOTA=quotas.sandboxes MEMORY_MIB=usage.memory_mib QUOTA=quotas.memory_mib " \
    "STORED_BYTES=usage.stored_bytes QUOTA=quotas.stored_bytes REQUESTS/S=quotas.requests_per_second"
#define PROJECT_COLUMNS "ID=id NAME=name ORGANIZATION=organization_id"
#define KEY_COLUMNS "ID=id NAME=name ROLE=role PROJECT=project_id STATE=state EXPIRES=expires_at"
/* clang-format off */
#define OPTION_ORG {"org", 0, "NAME", "Another organization than the key's own, for an operator"}
/* clang-format on */

/* "&NAME=ID" for a query, or nothing for an empty id. */
static struct path filter_by(const char *name, const struct id *id) {
    return *id->text ? path_of("&%s=%s", name, id->text) : (struct path){0};
}

static struct path list_of_projects(const struct id *org) {
    return path_of("/v1/projects?%s", filter_by("organization_id", org).text);
}

static const char *id_or_null(const struct id *id) {
    return *id->text ? id->text : NULL;
}

/* From an id or a name; empty for NULL. `list` is a path with a query. */
static int resolve(const char *list, const char *prefix, const char *kind, const char *reference,
                   struct id *out, struct error *err) {
    *out = id_from(reference ?: "");
    if (!reference || id_valid(reference, prefix))
        return 0;
    AUTO_FREE char *name = url_encode(reference);
    AUTO_JSON json_t *found = NULL;
    if (api_list(PATH("%s&name=%s", list, name), &found, err) < 0)
        return err->code;
    *out = id_from(json_member_text(json_array_get(found, 0), "id"));
    return *out->text ? 0 : error_set(err, -ENOENT, "there is no %s named \"%s\"", kind, reference);
}

static int resolve_org(const char *reference, struct id *out, struct error *err) {
    return resolve("/v1/organizations?", "org_", "organization", reference, out, err);
}

static int print_list(const struct arguments *arguments, const char *path, const char *columns,
                      struct error *err) {
    AUTO_JSON json_t *items = NULL;
    if (api_list(path, &items, err) < 0)
        return err->code;
    print_listing(arguments, items, columns);
    return 0;
}

static int print_call(const struct arguments *arguments, const char *method, const char *path,
                      const json_t *body, const char *columns, struct error *err) {
    AUTO_JSON json_t *result = NULL;
    if (api(method, path, body, &result, err) < 0)
        return err->code;
    print_listing(arguments, result, columns);
    return 0;
}

/* ---- org ---- */

/* `unit` is in bytes, for a size; otherwise 0. */
static int set_quota(json_t *quotas, const char *key, const struct arguments *arguments, const char *name,
                     int64_t unit, struct error *err) {
    const char *text = option(arguments, name);
    if (!text || strcasecmp(text, "none") == 0)
        return text ? json_object_set_new(quotas, key, json_null()) : 0;
    size_t digits = strspn(text, DIGITS);
    static const char *const SUFFIXES[] = {"M", "G", "T"};
    int64_t number, scale = text[digits] ? 0 : unit ? (int64_t)MIB / unit : 1;
    for (size_t i = 0; unit && i < COUNT(SUFFIXES); i++)
        if (strcasecmp(text + digits, SUFFIXES[i]) == 0)
            scale = ((int64_t)MIB << 10 * i) / unit;
    if (!scale || !text_to_int(PATH("%.*s", (int)digits, text), 0, INT64_MAX / scale, &number))
        return error_set(err, -EINVAL, "--%s must be a whole number%s, or none", name,
                         unit ? " of MiB, a size such as 20G" : "");
    return json_object_set_new(quotas, key, json_integer(number * scale));
}

static int run_org(const struct arguments *arguments, struct error *err) {
    const char *verb = arguments->words.items[0], *name = arguments->words.items[1];
    if (streq(verb, "ls") && !name)
        return refuse_other_options(arguments, "json", err)
                   ?: print_list(arguments, "/v1/organizations?", ORG_COLUMNS, err);
    if (!name || (!streq(verb, "create") && !streq(verb, "update")))
        return refuse_usage(arguments, err);
    AUTO_JSON json_t *body = json_pack("{s{}}", "quotas");
    json_t *quotas = json_object_get(body, "quotas");
    struct id id;
    if (set_quota(quotas, "sandboxes", arguments, "max-sandboxes", 0, err) < 0 ||
        set_quota(quotas, "memory_mib", arguments, "max-memory", MIB, err) < 0 ||
        set_quota(quotas, "stored_bytes", arguments, "max-stored", 1, err) < 0 ||
        set_quota(quotas, "requests_per_second", arguments, "max-rate", 0, err) < 0)
        return err->code;
    if (streq(verb, "create"))
        return set_text(body, "name", name, err)
                   ?: print_call(arguments, "POST", "/v1/organizations", body, ORG_COLUMNS, err);
    return resolve_org(name, &id, err)
               ?: print_call(arguments, "PATCH", PATH("/v1/organizations/%s", id.text), body, ORG_COLUMNS,
                             err);
}

const struct command command_org = {
    .name = "org",
    .usage = "ls | create [OPTION]... NAME | update [OPTION]... NAME",
    .summary = "List or make organizations, and set their quotas",
    .options = {{"max-sandboxes", 0, "COUNT", "Sandboxes in any state; none lifts this or another quota"},
                {"max-memory", 0, "SIZE", "Memory of those that are on a node, in MiB or as 64G"},
                {"max-stored", 0, "SIZE", "Snapshots in the object store, in MiB or as 2T"},
                {"max-rate", 0, "COUNT", "Requests a second, on each edge and scheduler"},
                OPTION_JSON},
    .min_words = 1,
    .max_words = 2,
    .run = run_org,
};

/* ---- project ---- */

static int run_project(const struct arguments *arguments, struct error *err) {
    const char *verb = arguments->words.items[0], *name = arguments->words.items[1];
    struct id org;
    if (!streq(verb, name ? "create" : "ls"))
        return refuse_usage(arguments, err);
    if (resolve_org(option(arguments, "org"), &org, err) < 0)
        return err->code;
    if (!name)
        return print_list(arguments, list_of_projects(&org).text, PROJECT_COLUMNS, err);
    AUTO_JSON json_t *body = json_pack("{ss*}", "organization_id", id_or_null(&org));
    return set_text(body, "name", name, err)
               ?: print_call(arguments, "POST", "/v1/projects", body, PROJECT_COLUMNS, err);
}

const struct command command_project = {
    .name = "project",
    .usage = "ls [--org NAME] | create [--org NAME] NAME",
    .summary = "List or make an organization's projects",
    .options = {OPTION_ORG, OPTION_JSON},
    .min_words = 1,
    .max_words = 2,
    .run = run_project,
};

/* ---- key ---- */

static int create_key(const struct arguments *arguments, const struct id *org, const struct id *project,
                      struct error *err) {
    AUTO_JSON json_t *body =
        json_pack("{ss* ss*}", "organization_id", id_or_null(org), "project_id", id_or_null(project));
    AUTO_JSON json_t *key = NULL;
    if (set_texts(body, "name role expires-in", arguments, err) < 0 ||
        api("POST", "/v1/keys", body, &key, err) < 0)
        return err->code;
    if (option(arguments, "json")) {
        print_json(key);
        return 0;
    }
    cli_note("%s has the role %s in %s; its key is shown only this once", json_member_text(key, "id"),
             json_member_text(key, "role"), json_member_text(key, "project_id"));
    puts(json_member_text(key, "key"));
    return 0;
}

static int run_key(const struct arguments *arguments, struct error *err) {
    const char *verb = arguments->words.items[0], *id = arguments->words.items[1];
    if (id ? !streq(verb, "revoke") : !streq(verb, "create") && !streq(verb, "ls"))
        return refuse_usage(arguments, err);
    if (!streq(verb, "create") &&
        refuse_other_options(arguments, id ? "org json" : "org project json", err) < 0)
        return err->code;
    if (id && !id_valid(id, "key_"))
        return error_set(err, -EINVAL,
                         "name the key by its id, which starts with key_; `berth key ls` has them");
    if (id)
        return print_call(arguments, "DELETE", PATH("/v1/keys/%s", id), NULL, KEY_COLUMNS, err);
    struct id org, project;
    if (resolve_org(option(arguments, "org"), &org, err) < 0 ||
        resolve(list_of_projects(&org).text, "prj_", "project", option(arguments, "project"), &project, err) <
            0)
        return err->code;
    if (streq(verb, "create"))
        return create_key(arguments, &org, &project, err);
    return print_list(arguments,
                      PATH("/v1/keys?%s%s", filter_by("organization_id", &org).text,
                           filter_by("project_id", &project).text),
                      KEY_COLUMNS, err);
}

const struct command command_key = {
    .name = "key",
    .usage = "ls [OPTION]... | create [OPTION]... | revoke ID",
    .summary = "List, make or revoke API keys",
    .options = {OPTION_ORG,
                {"project", 0, "NAME", "The project"},
                {"role", 0, "ROLE", "admin, member or read-only (member)"},
                {"name", 0, "TEXT", "What it is for"},
                {"expires-in", 0, "DURATION", "How long it lasts (for ever)"},
                OPTION_JSON},
    .min_words = 1,
    .max_words = 2,
    .run = run_key,
};

/* ---- audit ---- */

static int run_audit(const struct arguments *arguments, struct error *err) {
    struct id org, sandbox = {0};
    AUTO_JSON json_t *page = NULL;
    AUTO_FREE char *limit = url_encode(option(arguments, "limit") ?: "100");
    if (resolve_org(option(arguments, "org"), &org, err) < 0 ||
        (arguments->words.count && sandbox_resolve(arguments->words.items[0], &sandbox, err) < 0) ||
        api("GET",
            PATH("/v1/audit-log?limit=%s%s%s", limit, filter_by("organization_id", &org).text,
                 filter_by("sandbox_id", &sandbox).text),
            NULL, &page, err) < 0)
        return err->code;
    print_listing(arguments, json_object_get(page, "data"),
                  "TIME=time ACTOR=actor RESULT=result ACTION=action TARGET=target_id");
    return 0;
}

const struct command command_audit = {
    .name = "audit",
    .usage = "[OPTION]... [SANDBOX]",
    .summary = "List the changes that have been asked for, newest first",
    .options = {OPTION_ORG, {"limit", 'n', "COUNT", "How many (100)"}, OPTION_JSON},
    .max_words = 1,
    .run = run_audit,
};
