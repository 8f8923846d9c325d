/* berth template. */
#include "base/fs.h"
#include "builds.h"
#include "commands.h"
#include "http/url.h"
#include "logins.h"

enum {
    SHORT_DIGEST = 19
};

static int call_named(const char *method, const char *reference, json_t **out, struct error *err) {
    AUTO_FREE char *encoded = url_encode(reference);
    return api(method, PATH("/v1/templates/%s", encoded), NULL, out, err);
}

static void add_template_rows(struct table *table, const json_t *template) {
    const char *tag;
    json_t *digest, *tags = json_object_get(template, "tags");
    AUTO_JSON json_t *none = json_pack("{ss}", "", "");
    json_object_foreach (json_object_size(tags) ? tags : none, tag, digest) {
        table_add(table, json_member_text(template, "name"));
        table_add(table, tag);
        table_add(table, PATH("%.*s", SHORT_DIGEST, json_string_value(digest)));
        table_add(table, json_is_true(json_object_get(template, "built_in")) ? "yes" : "");
    }
}

static void add_image_row(struct table *table, const json_t *image) {
    table_add(table, json_member_text(image, "name"));
    table_add(table, PATH("%.*s", SHORT_DIGEST, json_member_text(image, "image_digest")));
    table_add(table, PATH("%.19sZ", json_member_text(image, "pulled_at")));
}

static void add_build_row(struct table *table, const json_t *build) {
    static const char *const KEYS[] = {"id", "name", "state", "step"};
    for (size_t i = 0; i < COUNT(KEYS); i++)
        table_add(table, PATH("%.60s", json_member_text(build, KEYS[i])));
}

static void add_pool_row(struct table *table, const json_t *pool) {
    const json_t *resources = json_object_get(pool, "resources");
    AUTO_FREE char *size = json_line(resources);
    table_add(table,
              json_member_text(pool, json_is_string(json_object_get(pool, "template")) ? "template"
                                                                                       : "snapshot_id"));
    table_add(table, json_object_size(resources) ? size : "");
    table_add(table, PATH("%jd", (intmax_t)json_member_int(pool, "size")));
    table_add(table, PATH("%jd", (intmax_t)json_member_int(pool, "ready")));
}

static int print_list(const struct arguments *arguments, const char *route, const char *heading,
                      void (*add)(struct table *table, const json_t *item), struct error *err) {
    AUTO_JSON json_t *items = NULL;
    if (api_list(route, &items, err) < 0)
        return err->code;
    if (option(arguments, "json")) {
        print_json(items);
        return 0;
    }
    struct table table = {0};
    strings_add_words(&table.cells, heading);
    table.columns = table.cells.count;
    size_t index;
    const json_t *item;
    json_array_foreach (items, index, item)
        add(&table, item);
    table_print(&table);
    return 0;
}

static int list(const struct arguments *arguments, struct error *err) {
    return print_list(arguments, "/v1/templates?", "NAME TAG DIGEST BUILT-IN", add_template_rows, err);
}

static int list_images(const struct arguments *arguments, struct error *err) {
    return print_list(arguments, "/v1/images?", "IMAGE DIGEST PULLED", add_image_row, err);
}

static int list_builds(const struct arguments *arguments, struct error *err) {
    return print_list(arguments, "/v1/builds?", "ID NAME STATE STEP", add_build_row, err);
}

static int inspect(const struct arguments *arguments, struct error *err) {
    AUTO_JSON json_t *template = NULL;
    if (call_named("GET", arguments->words.items[1], &template, err) < 0)
        return err->code;
    print_json(template);
    return 0;
}

static int tag(const struct arguments *arguments, struct error *err) {
    AUTO_JSON json_t *body = json_pack("{so so}", "source", json_text(arguments->words.items[1]), "name",
                                       json_text(arguments->words.items[2]));
    return pull_if_missing(arguments, arguments->words.items[1], err)
               ?: api("POST", "/v1/templates", body, NULL, err);
}

static int remove_all(const struct arguments *arguments, struct error *err) {
    int status = 0;
    for (size_t i = 1; i < arguments->words.count; i++) {
        if (call_named("DELETE", arguments->words.items[i], NULL, err) == 0)
            continue;
        cli_note("%s", err->message);
        status = EXIT_FAILURE;
    }
    return status;
}

static int cancel(const struct arguments *arguments, struct error *err) {
    AUTO_FREE char *id = url_encode(arguments->words.items[1]);
    return api("POST", PATH("/v1/builds/%s:cancel", id), NULL, NULL, err);
}

static int prune(const struct arguments *arguments, struct error *err) {
    return api("POST", "/v1/templates:prune", NULL, NULL, err);
}

static int pool(const struct arguments *arguments, struct error *err) {
    const char *name = arguments->words.items[1], *snapshot = option(arguments, "snapshot");
    if (!name && !snapshot && !option(arguments, "size"))
        return print_list(arguments, "/v1/pools?", "OF RESOURCES SIZE READY", add_pool_row, err);
    int64_t size;
    struct id id;
    if (!text_to_int(option(arguments, "size") ?: "", 0, INT32_MAX, &size))
        return error_set(err, -EINVAL, "say with --size how many warm VMs each node should keep");
    AUTO_JSON json_t *body = json_pack("{sI}", "size", (json_int_t)size);
    if (set_text(body, "template", name, err) < 0 || set_resources(body, arguments, err) < 0 ||
        (name && size && pull_if_missing(arguments, name, err) < 0) ||
        (snapshot &&
         (snapshot_resolve(snapshot, NULL, &id, err) < 0 || set_text(body, "snapshot_id", id.text, err) < 0)))
        return err->code;
    return api("PUT", "/v1/pools", body, NULL, err);
}

#define OF_A_RELEASE                                                                                         \
    " vcpu memory disk env user workdir start ready ready-port ready-timeout no-cache allow allow-all network-policy credential pull auth-file plain-http detach json "

static int run(const struct arguments *arguments, struct error *err) {
    static const struct {
        const char *name, *usage;
        size_t min_words, max_words;
        /* Space-separated. */
        const char *options;
        int (*run)(const struct arguments *arguments, struct error *err);
    } VERBS[] = {
        {"build", "NAME DIR", 2, 2, OF_A_RELEASE "file target build-arg secret ", template_build},
        {"import", "NAME [IMAGE|TEMPLATE|ARCHIVE]", 1, 2, OF_A_RELEASE "sandbox snapshot ", template_import},
        {"pull", "IMAGE", 1, 1, "auth-file plain-http json", template_pull},
        {"images", "", 0, 0, "json", list_images},
        {"ls", "", 0, 0, "json", list},
        {"inspect", "TEMPLATE", 1, 1, "json", inspect},
        {"tag", "TEMPLATE NAME:TAG", 2, 2, "", tag},
        {"rm", "TEMPLATE...", 1, SIZE_MAX, "", remove_all},
        {"logs", "NAME|BUILD", 1, 1, "", template_logs},
        {"builds", "", 0, 0, "json", list_builds},
        {"cancel", "BUILD", 1, 1, "", cancel},
        {"prune", "", 0, 0, "", prune},
        {"pool", "[TEMPLATE] [--size COUNT]", 0, 1, "size snapshot vcpu memory disk json", pool}};
    size_t count = arguments->words.count - 1;
    for (size_t i = 0; i < COUNT(VERBS); i++) {
        if (!streq(arguments->words.items[0], VERBS[i].name))
            continue;
        if (count < VERBS[i].min_words || count > VERBS[i].max_words)
            return error_set(err, -EINVAL, "usage: berth template %s %s", VERBS[i].name, VERBS[i].usage);
        return refuse_other_options(arguments, VERBS[i].options, err) ?: VERBS[i].run(arguments, err);
    }
    return refuse_usage(arguments, err);
}

const struct command command_template = {
    .name = "template",
    .usage =
        "build NAME DIR | import NAME [IMAGE|TEMPLATE|ARCHIVE] | pull IMAGE | images | ls | inspect TEMPLATE | tag TEMPLATE NAME:TAG | "
        "rm TEMPLATE... | logs NAME|BUILD | builds | cancel BUILD | prune | pool [TEMPLATE]",
    .summary = "Build and keep templates, and their warm pools",
    .options = {{"file", 'f', "FILE", "The Dockerfile (DIR/Dockerfile)"},
                {"target", 0, "STAGE", "Build this stage (the last)"},
                {"build-arg", 0, "NAME[=VALUE]", "Set an ARG"},
                {"secret", 0, "id=ID[,src=FILE|,env=NAME]", "For RUN --mount=type=secret"},
                {"no-cache", 0, NULL, "Repeat every step"},
                {"sandbox", 0, "SANDBOX", "Import this sandbox's disk"},
                {"snapshot", 's', "SNAPSHOT", "Import this snapshot's disk, or pool it"},
                OPTIONS_OF_A_PULL,
                {"start", 0, "SCRIPT", "Run this at boot, in the place of ENTRYPOINT and CMD",
                 .may_be_empty = true},
                {"ready", 0, "SCRIPT", "It is ready once this succeeds", .may_be_empty = true},
                {"ready-port", 0, "PORT", "It is ready once this port listens"},
                {"ready-timeout", 0, "DURATION", "How long that may take (60s)"},
                OPTION_ENV,
                {"user", 'u', "USER", "The default user of commands"},
                {"workdir", 'w', "DIR", "Their default directory"},
                OPTIONS_OF_A_SIZE,
                OPTIONS_OF_A_NETWORK,
                {"credential", 'c', "NAME", "Have the gateway add this credential during the build"},
                {"detach", 'd', NULL, "Print the build's id, and do not follow it"},
                {"size", 0, "COUNT", "Warm VMs on each node; 0 removes the pool"},
                OPTION_JSON},
    .min_words = 1,
    .max_words = SIZE_MAX,
    .run = run,
};
