/* pause, suspend, wake, stop, fork and update. */
#include "base/fs.h"
#include "commands.h"

int sandbox_operate(const char *reference, const char *verb, const json_t *body, json_t **operation,
                    struct error *err) {
    struct id id;
    AUTO_JSON json_t *answer = NULL;
    if (sandbox_resolve(reference, &id, err) < 0)
        return err->code;
    if (api_operate("POST", PATH("/v1/sandboxes/%s:%s", id.text, verb), body, &answer, err) < 0)
        return error_wrap(err, "%s", reference);
    *operation = json_incref(json_object_get(answer, "operation"));
    if (json_is_false(json_object_get(json_object_get(*operation, "result"), "flushed")))
        cli_note("%s did not flush its files, so its disk may lack the last writes", reference);
    return 0;
}

/* The command's name is the API's verb. */
static int change_one(const struct arguments *arguments, const char *word, json_t **out, struct error *err) {
    static const char *const STATES[][2] = {
        {"pause", "paused"}, {"suspend", "suspended"}, {"wake", "running"}, {"stop", "stopped"}};
    AUTO_JSON json_t *operation = NULL;
    const char *verb = arguments->command->name;
    AUTO_JSON json_t *body = json_object();
    if ((streq(verb, "stop") && set_texts(body, "grace", arguments, err) < 0) ||
        sandbox_operate(word, verb, body, &operation, err) < 0)
        return err->code;
    if (json_is_false(json_object_get(json_object_get(operation, "result"), "graceful")) &&
        !json_object_size(body))
        cli_note("%s was stopped without a signal to its processes", word);
    size_t i = 0;
    while (i + 1 < COUNT(STATES) && !streq(STATES[i][0], verb))
        i++;
    *out = json_pack("{ss ss}", "id", json_member_text(operation, "target_id"), "state", STATES[i][1]);
    return 0;
}

static int change_all(const struct arguments *arguments, struct error *err) {
    return for_each_word(arguments, change_one, err);
}

#define CHANGE(verb, what, ...)                                                                              \
    {.name = verb,                                                                                           \
     .usage = "[OPTION]... SANDBOX...",                                                                      \
     .summary = what,                                                                                        \
     .options = {OPTION_JSON, __VA_ARGS__},                                                                  \
     .min_words = 1,                                                                                         \
     .max_words = SIZE_MAX,                                                                                  \
     .run = change_all}
const struct command command_pause = CHANGE("pause", "Freeze sandboxes on their node");
const struct command command_suspend =
    CHANGE("suspend", "Put sandboxes away in the object store, with their memory");
const struct command command_wake =
    CHANGE("wake", "Run paused, suspended, stopped or failed sandboxes again");
const struct command command_stop =
    CHANGE("stop", "End sandboxes' processes, and put their disks away",
           {"grace", 0, "DURATION", "How long they get after SIGTERM (10s); 0s sends none"});

static int describe_children(const struct arguments *arguments, json_t *body, struct error *err) {
    const struct strings *names = option_values(arguments, "name");
    int64_t count = MAX((int64_t)names->count, 1);
    if (option(arguments, "count") && !text_to_int(option(arguments, "count"), count, 100, &count))
        return error_set(err, -EINVAL, "--count must be from %jd to 100", (intmax_t)count);
    json_t *children = json_array();
    (void)json_object_set_new(body, "children", children);
    for (size_t i = 0; i < (size_t)count; i++) {
        json_t *child = json_object();
        (void)json_array_append_new(children, child);
        if (set_text(child, "name", i < names->count ? names->items[i] : NULL, err) < 0 ||
            set_pairs(child, "env", arguments, err) < 0 || set_pairs(child, "metadata", arguments, err) < 0)
            return err->code;
    }
    return set_texts(body, "ttl queue-timeout", arguments, err);
}

static int fork_sandbox(const struct arguments *arguments, struct error *err) {
    AUTO_JSON json_t *body =
        json_pack("{sb}", "inherit_credentials", !!option(arguments, "inherit-credentials"));
    AUTO_JSON json_t *operation = NULL;
    if (describe_children(arguments, body, err) < 0 ||
        sandbox_operate(arguments->words.items[0], "fork", body, &operation, err) < 0)
        return err->code;
    const json_t *result = json_object_get(operation, "result"), *errors = json_object_get(result, "errors");
    size_t index;
    json_t *item;
    json_array_foreach (option(arguments, "json") ? NULL : json_object_get(result, "sandbox_ids"), index,
                        item)
        puts(json_string_value(item) ?: "");
    if (option(arguments, "json"))
        print_json(result);
    json_array_foreach (errors, index, item)
        cli_note("child %jd: %s", (intmax_t)json_member_int(item, "index") + 1,
                 json_member_text(item, "message"));
    return json_array_size(errors) ? EXIT_FAILURE : 0;
}

const struct command command_fork = {
    .name = "fork",
    .usage = "[OPTION]... SANDBOX",
    .summary = "Copy a sandbox, with its memory and processes, and print the children's ids",
    .options = {{"count", 'n', "COUNT", "How many children (1, or as many as are named)"},
                {"name", 0, "NAME", "The next child's name"},
                {"metadata", 'm', "KEY=VALUE", "Attach a label to each"},
                {"ttl", 0, "DURATION", "End each after, say, 10m"},
                {"inherit-credentials", 0, NULL, "Copy the credentials that are the parent's own"},
                OPTION_QUEUE_TIMEOUT,
                OPTION_ENV,
                OPTION_JSON},
    .min_words = 1,
    .max_words = 1,
    .run = fork_sandbox,
};

/* The API replaces all labels at once. */
static int merge_labels(const struct arguments *arguments, const char *path, json_t *body,
                        struct error *err) {
    const struct strings *removed = option_values(arguments, "remove-metadata");
    AUTO_JSON json_t *sandbox = NULL;
    if (!option(arguments, "metadata") && removed->count == 0)
        return 0;
    if (set_pairs(body, "metadata", arguments, err) < 0 || api("GET", path, NULL, &sandbox, err) < 0)
        return err->code;
    (void)json_object_update_missing(json_object_get(body, "metadata"), json_object_get(sandbox, "metadata"));
    for (size_t i = 0; i < removed->count; i++)
        (void)json_object_del(json_object_get(body, "metadata"), removed->items[i]);
    return 0;
}

static int update(const struct arguments *arguments, struct error *err) {
    struct id id;
    AUTO_JSON json_t *body = json_object();
    AUTO_JSON json_t *sandbox = NULL;
    if (set_settings(body, arguments, err) < 0 || sandbox_resolve(arguments->words.items[0], &id, err) < 0)
        return err->code;
    struct path path = path_of("/v1/sandboxes/%s", id.text);
    if (merge_labels(arguments, path.text, body, err) < 0 || api("PATCH", path.text, body, &sandbox, err) < 0)
        return err->code;
    if (option(arguments, "json"))
        print_json(sandbox);
    else
        puts(id.text);
    return 0;
}

const struct command command_update = {
    .name = "update",
    .usage = "[OPTION]... SANDBOX",
    .summary = "Change a sandbox's labels, timers and credentials, or a stopped one's size",
    .options = {OPTIONS_OF_A_SIZE,
                OPTIONS_OF_A_POLICY,
                {"metadata", 'm', "KEY=VALUE", "Attach a label"},
                {"remove-metadata", 0, "KEY", "Take a label off"},
                {"credential", 'c', "NAME", "Its credentials are to be these"},
                {"no-credentials", 0, NULL, "It is to have none"},
                OPTION_JSON},
    .min_words = 1,
    .max_words = 1,
    .run = update,
};
