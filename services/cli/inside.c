/* Small commands about what is inside a sandbox: ps, stats and port. */
#include "base/fs.h"
#include "commands.h"

static int ps(const struct arguments *arguments, struct error *err) {
    struct id id;
    AUTO_JSON json_t *processes = NULL;
    if (sandbox_resolve(arguments->words.items[0], &id, err) < 0 ||
        api_list(PATH("/v1/sandboxes/%s/processes?", id.text), &processes, err) < 0)
        return err->code;
    if (option(arguments, "json")) {
        print_json(processes);
        return 0;
    }
    struct table table = {.columns = 4};
    strings_add_words(&table.cells, "ID PID USER COMMAND");
    size_t index, word_index;
    json_t *process, *word;
    json_array_foreach (processes, index, process) {
        char line[120] = "";
        json_array_foreach (json_object_get(process, "command"), word_index, word)
            text_format(line + strlen(line), sizeof line - strlen(line), "%s%s", word_index ? " " : "",
                        json_string_value(word) ?: "");
        table_add(&table, json_member_text(process, "process_id"));
        table_add(&table, PATH("%jd", (intmax_t)json_member_int(process, "pid")));
        table_add(&table, json_member_text(process, "user"));
        table_add(&table, line);
    }
    table_print(&table);
    return 0;
}

const struct command command_ps = {
    .name = "ps",
    .usage = "[--json] SANDBOX",
    .summary = "List the commands that run in a sandbox",
    .options = {OPTION_JSON},
    .min_words = 1,
    .max_words = 1,
    .run = ps,
};

static double mib(const json_t *stats, const char *group, const char *key) {
    return (double)json_member_int(json_object_get(stats, group), key) / MIB;
}

static int stats(const struct arguments *arguments, struct error *err) {
    struct id id;
    AUTO_JSON json_t *figures = NULL;
    if (sandbox_resolve(arguments->words.items[0], &id, err) < 0 ||
        api("GET", PATH("/v1/sandboxes/%s/stats", id.text), NULL, &figures, err) < 0)
        return err->code;
    if (option(arguments, "json")) {
        print_json(figures);
        return 0;
    }
    const json_t *cpu = json_object_get(figures, "cpu");
    printf("cpu          %jd%% of %jd vCPU\n", (intmax_t)json_member_int(cpu, "used_percent"),
           (intmax_t)json_member_int(cpu, "vcpu"));
    printf("memory       %.0f of %.0f MiB\n", mib(figures, "memory", "used_bytes"),
           mib(figures, "memory", "total_bytes"));
    printf("disk         %.0f of %.0f MiB\n", mib(figures, "disk", "used_bytes"),
           mib(figures, "disk", "total_bytes"));
    printf("network      %.1f MiB in, %.1f MiB out\n", mib(figures, "network", "received_bytes"),
           mib(figures, "network", "sent_bytes"));
    printf("commands     %jd\n", (intmax_t)json_member_int(figures, "running_commands"));
    printf("last active  %.19sZ\n", json_member_text(figures, "last_active_at"));
    return 0;
}

const struct command command_stats = {
    .name = "stats",
    .usage = "[--json] SANDBOX",
    .summary = "Show what a sandbox is using",
    .options = {OPTION_JSON},
    .min_words = 1,
    .max_words = 1,
    .run = stats,
};

static void print_address(const json_t *port) {
    AUTO_FREE char *text = text_printable(*json_member_text(port, "url") ? json_member_text(port, "url")
                                                                         : json_member_text(port, "path"));
    puts(text);
}

static int port(const struct arguments *arguments, struct error *err) {
    char *const *words = arguments->words.items;
    bool lists = streq(words[0], "ls"), makes_token = streq(words[0], "token");
    int64_t number = 0;
    if ((!lists && !makes_token && !streq(words[0], "open") && !streq(words[0], "close")) ||
        arguments->words.count != (lists ? 2 : 3) || (!lists && !text_to_int(words[2], 1, 65535, &number)))
        return refuse_usage(arguments, err);
    if (!makes_token && refuse_other_options(arguments, "json", err) < 0)
        return err->code;
    struct id id;
    AUTO_JSON json_t *answer = NULL;
    AUTO_JSON json_t *body = json_object();
    if (sandbox_resolve(words[1], &id, err) < 0 ||
        set_text(body, "expires_in", option(arguments, "expires-in"), err) < 0 ||
        (lists ? api_list(PATH("/v1/sandboxes/%s/ports?", id.text), &answer, err)
               : api("POST", PATH("/v1/sandboxes/%s/ports/%jd:%s", id.text, (intmax_t)number, words[0]), body,
                     &answer, err)) < 0)
        return err->code;
    if (option(arguments, "json"))
        print_json(answer);
    else if (json_object_get(answer, "path"))
        print_address(answer);
    else
        for (size_t i = 0; i < json_array_size(answer); i++)
            print_address(json_array_get(answer, i));
    return 0;
}

const struct command command_port = {
    .name = "port",
    .usage = "ls SANDBOX | open SANDBOX PORT | close SANDBOX PORT | token SANDBOX PORT",
    .summary = "Open a sandbox's port to anyone, or print a private link to it",
    .options = {{"expires-in", 0, "DURATION", "How long a token lasts (1h)"}, OPTION_JSON},
    .min_words = 2,
    .max_words = 3,
    .run = port,
};
