/* snapshot, snapshots and rollback. */
#include "base/fs.h"
#include "commands.h"

static int take(const struct arguments *arguments, struct error *err) {
    AUTO_JSON json_t *body = json_pack("{ss sb}", "kind", option(arguments, "disk") ? "disk" : "full",
                                       "durable", !option(arguments, "local"));
    AUTO_JSON json_t *operation = NULL;
    AUTO_JSON json_t *snapshot = NULL;
    if (set_text(body, "label", option(arguments, "label"), err) < 0 ||
        sandbox_operate(arguments->words.items[0], "snapshot", body, &operation, err) < 0)
        return err->code;
    const json_t *result = json_object_get(operation, "result");
    const char *id = json_member_text(result, "snapshot_id");

    if (!option(arguments, "json"))
        return puts(id) < 0;
    if (api("GET", PATH("/v1/snapshots/%s", id), NULL, &snapshot, err) < 0)
        return err->code;
    print_json(snapshot);
    return 0;
}

const struct command command_snapshot = {
    .name = "snapshot",
    .usage = "[OPTION]... SANDBOX",
    .summary = "Take a snapshot and print its id",
    .options = {{"disk", 0, NULL, "Only the disk, without memory and processes"},
                {"label", 'l', "LABEL", "A label to call it by"},
                {"local", 0, NULL, "Keep it on the node only, until the sandbox leaves"},
                OPTION_JSON},
    .min_words = 1,
    .max_words = 1,
    .run = take,
};

static int list(const struct arguments *arguments, struct error *err) {
    struct id id = {0};
    AUTO_JSON json_t *snapshots = NULL;
    if ((arguments->words.count && sandbox_resolve(arguments->words.items[0], &id, err) < 0) ||
        api_list(*id.text ? PATH("/v1/sandboxes/%s/snapshots?", id.text) : "/v1/snapshots?", &snapshots,
                 err) < 0)
        return err->code;
    if (option(arguments, "json")) {
        print_json(snapshots);
        return 0;
    }
    static const char *const KEYS[] = {"id", "label", "sandbox_id", "kind", "origin"};
    struct table table = {.columns = COUNT(KEYS) + 2};
    strings_add_words(&table.cells, "ID LABEL SANDBOX KIND ORIGIN STORED CREATED");
    size_t index;
    json_t *snapshot;
    json_array_foreach (snapshots, index, snapshot) {
        for (size_t i = 0; i < COUNT(KEYS); i++)
            table_add(&table, json_member_text(snapshot, KEYS[i]));
        table_add(&table, json_is_true(json_object_get(snapshot, "durable"))
                              ? PATH("%.1f MiB", (double)json_member_int(snapshot, "stored_bytes") / MIB)
                              : "local");
        table_add(&table, PATH("%.19sZ", json_member_text(snapshot, "created_at")));
    }
    table_print(&table);
    return 0;
}

const struct command command_snapshots = {
    .name = "snapshots",
    .usage = "[--json] [SANDBOX]",
    .summary = "List snapshots, newest first",
    .options = {OPTION_JSON},
    .max_words = 1,
    .run = list,
};

static int roll_back(const struct arguments *arguments, struct error *err) {
    struct id sandbox, snapshot;
    AUTO_JSON json_t *operation = NULL;
    if (sandbox_resolve(arguments->words.items[0], &sandbox, err) < 0 ||
        snapshot_resolve(arguments->words.items[1], sandbox.text, &snapshot, err) < 0)
        return err->code;
    AUTO_JSON json_t *body =
        json_pack("{ss sb}", "snapshot_id", snapshot.text, "boot", !!option(arguments, "boot"));
    if (sandbox_operate(sandbox.text, "rollback", body, &operation, err) < 0)
        return err->code;
    if (!option(arguments, "json"))
        return puts(sandbox.text) < 0;
    AUTO_JSON json_t *result =
        json_pack("{ss ss ss}", "id", sandbox.text, "state", "running", "snapshot_id", snapshot.text);
    print_json(result);
    return 0;
}

const struct command command_rollback = {
    .name = "rollback",
    .usage = "[OPTION]... SANDBOX SNAPSHOT",
    .summary = "Take a sandbox back to one of its snapshots",
    .options = {OPTION_BOOT, OPTION_JSON},
    .min_words = 2,
    .max_words = 2,
    .run = roll_back,
};
