/* create, ls, inspect and rm. */
#include "base/fs.h"
#include "builds.h"
#include "commands.h"
#include "http/url.h"
#include "model/wire_error.h"

int sandbox_request(const struct arguments *arguments, const char *lease, json_t **accepted,
                    struct error *err) {
    AUTO_JSON json_t *body =
        json_pack("{sb sb sb}", "require_kvm", !!option(arguments, "require-kvm"), "start",
                  !!option(arguments, "start"), "boot", !!option(arguments, "boot"));
    const char *source = option(arguments, "snapshot");
    struct id snapshot;
    if (set_texts(body, "template name queue-timeout", arguments, err) < 0 ||
        set_text(body, "lease", lease, err) < 0 || set_settings(body, arguments, err) < 0 ||
        set_pairs(body, "env", arguments, err) < 0 || set_pairs(body, "metadata", arguments, err) < 0 ||
        (source && (snapshot_resolve(source, NULL, &snapshot, err) < 0 ||
                    set_text(body, "snapshot_id", snapshot.text, err) < 0)))
        return err->code;
    json_t *policy = NULL;
    if (policy_from_options(arguments, &policy, err) < 0)
        return err->code;
    if (policy)
        (void)json_object_set_new(body, "network_policy", policy);
    if (set_pull_options_for(body, arguments, option(arguments, "template"), false, err) < 0)
        return err->code;
    return api("POST", "/v1/sandboxes", body, accepted, err);
}

int sandbox_await(json_t *accepted, struct error *err) {
    const char *pull_id = json_member_text(json_object_get(accepted, "operation"), "pull_id");
    /* If the pull fails, so does the operation, and that says why. */
    if (*pull_id)
        (void)build_show(pull_id, err);
    return api_await(accepted, err);
}

int sandbox_delete(const struct id *id, struct error *err) {
    AUTO_JSON json_t *answer = NULL;
    return api_operate("DELETE", PATH("/v1/sandboxes/%s", id->text), NULL, &answer, err);
}

static int get(const struct id *id, json_t **out, struct error *err) {
    return api("GET", PATH("/v1/sandboxes/%s", id->text), NULL, out, err);
}

static int create(const struct arguments *arguments, struct error *err) {
    AUTO_JSON json_t *accepted = NULL;
    AUTO_JSON json_t *sandbox = NULL;
    if (sandbox_request(arguments, NULL, &accepted, err) < 0)
        return err->code;
    struct id id = id_from(json_member_text(accepted, "sandbox_id"));
    if (sandbox_await(accepted, err) < 0)
        return error_wrap(err, "%s", id.text);
    if (!option(arguments, "json"))
        return puts(id.text) < 0;
    if (get(&id, &sandbox, err) < 0)
        return err->code;
    print_json(sandbox);
    return 0;
}

const struct command command_create = {
    .name = "create",
    .usage = "[OPTION]...",
    .summary = "Create a sandbox and print its id",
    .options = {OPTIONS_OF_A_SANDBOX, OPTION_JSON},
    .run = create,
};

static void add_size(struct table *table, const json_t *sandbox) {
    const json_t *size = json_object_get(sandbox, "resources");
    AUTO_FREE char *text =
        xasprintf("%jd vCPU, %jd MiB, %jd MiB disk", (intmax_t)json_member_int(size, "vcpu"),
                  (intmax_t)json_member_int(size, "memory_mib"), (intmax_t)json_member_int(size, "disk_mib"));
    table_add(table, text);
}

static int list_path(const struct arguments *arguments, char **out, struct error *err) {
    AUTO_JSON json_t *filters = json_object();
    if (set_pairs(filters, "metadata", arguments, err) < 0)
        return err->code;
    AUTO_BUFFER struct evbuffer *path = checked(evbuffer_new());
    static const char *const NAMES[] = {"state", "template", "name"};
    for (size_t i = 0; i < COUNT(NAMES); i++) {
        AUTO_FREE char *value = url_encode(option(arguments, NAMES[i]) ?: "");
        if (*value)
            (void)evbuffer_add_printf(path, "&%s=%s", NAMES[i], value);
    }
    const char *key;
    json_t *label;
    json_object_foreach (json_object_get(filters, "metadata"), key, label) {
        AUTO_FREE char *name = url_encode(key);
        AUTO_FREE char *value = url_encode(json_string_value(label));
        (void)evbuffer_add_printf(path, "&metadata.%s=%s", name, value);
    }
    (void)evbuffer_add(path, "", 1);
    *out = xasprintf("/v1/sandboxes?%s", (const char *)evbuffer_pullup(path, -1));
    return 0;
}

static int list(const struct arguments *arguments, struct error *err) {
    AUTO_FREE char *path = NULL;
    AUTO_JSON json_t *sandboxes = NULL;
    if (list_path(arguments, &path, err) < 0 || api_list(path, &sandboxes, err) < 0)
        return err->code;
    if (option(arguments, "json")) {
        print_json(sandboxes);
        return 0;
    }
    bool quiet = option(arguments, "quiet");
    struct table table = {.columns = quiet ? 1 : 6};
    strings_add_words(&table.cells, quiet ? "" : "ID NAME STATE TEMPLATE SIZE CREATED");
    size_t index;
    json_t *sandbox;
    json_array_foreach (sandboxes, index, sandbox) {
        table_add(&table, json_member_text(sandbox, "id"));
        if (quiet)
            continue;
        table_add(&table, json_member_text(sandbox, "name"));
        table_add(&table, json_member_text(sandbox, "state"));
        table_add(&table, json_member_text(sandbox, "template"));
        add_size(&table, sandbox);
        table_add(&table, PATH("%.19sZ", json_member_text(sandbox, "created_at")));
    }
    table_print(&table);
    return 0;
}

const struct command command_ls = {
    .name = "ls",
    .usage = "[OPTION]...",
    .summary = "List sandboxes, newest first",
    .options = {{"state", 0, "STATE", "Only those in this state"},
                {"template", 't', "NAME", "Only those of this template"},
                {"name", 0, "NAME", "Only the one with this name"},
                {"metadata", 'm', "KEY=VALUE", "Only those with this label"},
                {"quiet", 'q', NULL, "Print only ids"},
                OPTION_JSON},
    .run = list,
};

static void add_texts(struct table *table, const json_t *object, const char *prefix) {
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value) {
        if (!json_is_string(value) && !json_is_boolean(value) && !json_is_integer(value))
            continue;
        AUTO_FREE char *literal = json_dumps(value, JSON_ENCODE_ANY);
        table_add(table, PATH("%s%s", prefix, key));
        table_add(table, json_string_value(value) ?: literal);
    }
}

/* Of a sandbox or a snapshot. */
static void print_details(const json_t *sandbox) {
    struct table table = {.columns = 2};
    add_texts(&table, sandbox, "");
    table_add(&table, "resources");
    add_size(&table, sandbox);
    add_texts(&table, json_object_get(sandbox, "rolling_snapshots"), "rolling_snapshots.");
    add_texts(&table, json_object_get(sandbox, "metadata"), "metadata.");
    size_t index;
    json_t *value;
    json_array_foreach (json_object_get(sandbox, "conditions"), index, value) {
        if (!*json_member_text(value, "message"))
            continue;
        table_add(&table, json_member_text(value, "reason"));
        table_add(&table, json_member_text(value, "message"));
    }
    table_print(&table);
}

/* The path of a sandbox, or of the snapshot with that id or id prefix. */
static int resolve_either(const char *word, struct id *id, struct path *path, struct error *err) {
    bool is_snapshot = skip_prefix(word, "snap_");
    int r = is_snapshot ? snapshot_resolve(word, NULL, id, err) : sandbox_resolve(word, id, err);
    struct id snapshot = id_spelled_out(word, "snap_");
    if (r == ERR_NOT_FOUND && *snapshot.text &&
        api("GET", PATH("/v1/snapshots/%s", snapshot.text), NULL, NULL, &(struct error){0}) == 0) {
        *id = snapshot;
        is_snapshot = true;
    } else if (r < 0) {
        return r;
    }
    *path = path_of("/v1/%s/%s", is_snapshot ? "snapshots" : "sandboxes", id->text);
    return 0;
}

static int inspect(const struct arguments *arguments, struct error *err) {
    struct id id;
    struct path path;
    AUTO_JSON json_t *sandbox = NULL;
    if (resolve_either(arguments->words.items[0], &id, &path, err) < 0 ||
        api("GET", path.text, NULL, &sandbox, err) < 0)
        return err->code;
    (option(arguments, "json") ? print_json : print_details)(sandbox);
    return 0;
}

const struct command command_inspect = {
    .name = "inspect",
    .usage = "[--json] SANDBOX|SNAPSHOT-ID",
    .summary = "Show a sandbox or a snapshot",
    .options = {OPTION_JSON},
    .min_words = 1,
    .max_words = 1,
    .run = inspect,
};

static int remove_one(const struct arguments *arguments, const char *word, json_t **out, struct error *err) {
    struct id id;
    struct path path;
    AUTO_JSON json_t *answer = NULL;
    if (resolve_either(word, &id, &path, err) < 0 || api_operate("DELETE", path.text, NULL, &answer, err) < 0)
        return err->code;
    *out = json_pack("{ss ss}", "id", id.text, "state", "deleted");
    return 0;
}

static int remove_all(const struct arguments *arguments, struct error *err) {
    return for_each_word(arguments, remove_one, err);
}

const struct command command_rm = {
    .name = "rm",
    .usage = "[--json] SANDBOX|SNAPSHOT-ID...",
    .summary = "Delete sandboxes or snapshots",
    .options = {OPTION_JSON},
    .min_words = 1,
    .max_words = SIZE_MAX,
    .run = remove_all,
};
