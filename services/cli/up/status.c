/* berth status and berth env. */
#include "commands.h"
#include "edge_ca.h"
#include "nats.h"
#include "remembered.h"

enum {
    EXIT_NOT_RUNNING = 3
};

static int print_remembered(const struct arguments *arguments, struct stack *stack, struct error *err) {
    AUTO_JSON json_t *remembered = NULL;
    if (stack_load(stack, err) < 0 || remembered_show(stack, &remembered, err) < 0)
        return err->code;
    if (option(arguments, "json")) {
        print_json(remembered);
        return 0;
    }
    struct table table = {.columns = 2};
    strings_add_words(&table.cells, "KEY VALUE");
    const char *key;
    json_t *value;
    json_object_foreach (remembered, key, value) {
        table_add(&table, key);
        table_add(&table, json_string_value(value) ?: "(hidden)");
    }
    table_print(&table);
    return 0;
}

static int status(const struct arguments *arguments, struct error *err) {
    struct stack stack;
    if (stack_locate(&stack, option(arguments, "dir"), err) < 0)
        return err->code;
    if (option(arguments, "settings"))
        return print_remembered(arguments, &stack, err);
    if (access(stack.dir.text, X_OK) < 0 && errno == EACCES)
        return error_errno(err, "cannot look into %s", stack.dir.text);
    AUTO_JSON json_t *report = stack_status(&stack) ?: json_pack("{ss s[]}", "state", "stopped", "services");
    bool stopped = streq(json_member_text(report, "state"), "stopped");
    if (option(arguments, "json")) {
        print_json(report);
    } else if (stopped) {
        printf("Berth is not running in %s\n", stack.dir.text);
    } else {
        printf("Berth is %s at %s, in %s\n\n", json_member_text(report, "state"),
               json_member_text(report, "url"), stack.dir.text);
        struct table table = {.columns = 4};
        strings_add_words(&table.cells, "SERVICE STATE PID RESTARTS");
        size_t index;
        json_t *service;
        json_array_foreach (json_object_get(report, "services"), index, service) {
            intmax_t pid = json_member_int(service, "pid");
            table_add(&table, json_member_text(service, "name"));
            table_add(&table, json_member_text(service, "state"));
            table_add(&table, pid ? PATH("%jd", pid) : "");
            table_add(&table, PATH("%jd", (intmax_t)json_member_int(service, "restarts")));
        }
        table_print(&table);
    }
    return stopped ? EXIT_NOT_RUNNING : 0;
}

const struct command command_status = {
    .name = "status",
    .usage = "[--dir DIR] [--settings] [--json]",
    .summary = "Show the services on this machine",
    .options = {OPTION_DIR,
                {"settings", 0, NULL, "Show what it remembers of `berth up` instead"},
                OPTION_JSON},
    .run = status,
};

static void print_export(const char *name, const char *value) {
    bool plain = text_is(value, LOWER UPPER DIGITS "_-.:/", 1, SIZE_MAX);
    printf("export %s=%s", name, plain ? "" : "'");
    for (; *value; value++)
        printf(*value == '\'' ? "'\\'%c" : "%c", *value);
    puts(plain ? "" : "'");
}

static int env(const struct arguments *arguments, struct error *err) {
    struct stack stack;
    if (stack_locate(&stack, option(arguments, "dir"), err) < 0 || stack_load(&stack, err) < 0)
        return err->code;
    AUTO_JSON json_t *report = stack_status(&stack);
    if (!report)
        return error_set(err, -ESRCH, "Berth is not running in %s; start it with `berth up --detach`",
                         stack.dir.text);
    if (stack.joined)
        return error_set(err, -EINVAL, "%s is only a node of a cluster, and has no API", stack.dir.text);
    /* The variables are for the shell that ran sudo. */
    int64_t reader = 0;
    (void)text_to_int(getenv("SUDO_UID") ?: "", 0, INT32_MAX, &reader);
    struct path creds, roots;
    if (nats_grant_client(&stack, reader, &creds, err) < 0 ||
        edge_ca_write_bundle(&stack, reader, &roots, err) < 0)
        return err->code;

    const char *url = json_member_text(report, "url");
    print_export("BERTH_URL", url);
    print_export("BERTH_API_KEY", stack.api_key.text);
    print_export("BERTH_NATS_URL", NATS_URL(&stack));
    print_export("BERTH_NATS_CREDS", creds.text);
    print_export("E2B_API_URL", url);
    print_export("E2B_SANDBOX_URL", url);
    print_export("E2B_VOLUME_API_URL", url);
    print_export("E2B_API_KEY", stack.api_key.text);
    /* SDKs before 2.0 ignore the three URLs. Without this they would send the key to api.e2b.app. */
    const char *domain = json_member_text(report, "domain");
    print_export("E2B_DOMAIN", *domain ? PATH("%s%s", domain, strrchr(url, ':')) : "berth.invalid");
    for (size_t i = 0; *roots.text && i < COUNT(TRUST_VARIABLES); i++)
        print_export(TRUST_VARIABLES[i], roots.text);
    return 0;
}

const struct command command_env = {
    .name = "env",
    .usage = "[--dir DIR]",
    .summary = "Print the variables that point clients at this machine's Berth",
    .options = {OPTION_DIR},
    .run = env,
};
