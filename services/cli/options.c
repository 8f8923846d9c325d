/* What most commands do with their options and words. */
#include "base/fs.h"
#include "commands.h"
#include "model/env_file.h"

int set_text(json_t *object, const char *key, const char *text, struct error *err) {
    if (text && json_object_set_new(object, key, json_string(text)) < 0)
        return error_set(err, -EINVAL, "%s is not UTF-8", key);
    return 0;
}

static int add_pairs(json_t *pairs, const char *key, const struct strings *values, struct error *err) {
    for (size_t i = 0; i < values->count; i++) {
        AUTO_FREE char *name = xmemdup(values->items[i], strcspn(values->items[i], "="));
        const char *rest = values->items[i] + strlen(name);
        const char *value = *rest ? rest + 1 : !streq(key, "metadata") ? getenv(name) : NULL;
        if (!*name)
            return error_set(err, -EINVAL, "--%s has a value with no name", key);
        if (!value)
            return error_set(err, -EINVAL, "--%s %s has no value; write %s=VALUE", key, name, name);
        if (set_text(pairs, name, value, err) < 0)
            return error_wrap(err, "--%s", key);
    }
    return 0;
}

static int add_env_file(json_t *pairs, const char *path, struct error *err) {
    AUTO_BYTES struct bytes content = {0};
    AUTO(strings_done) struct strings lines = {0};
    if (read_given_file(path, MIB, &content, err) < 0)
        return err->code;
    return env_file_parse(content, &lines, err) < 0 || add_pairs(pairs, "env", &lines, err) < 0
               ? error_wrap(err, "%s", path)
               : 0;
}

int set_pairs(json_t *object, const char *key, const struct arguments *arguments, struct error *err) {
    const struct strings *files = option_values(arguments, PATH("%s-file", key));
    json_t *pairs = json_object();
    (void)json_object_set_new(object, key, pairs);
    for (size_t i = 0; i < files->count; i++)
        if (add_env_file(pairs, files->items[i], err) < 0)
            return err->code;
    return add_pairs(pairs, key, option_values(arguments, key), err);
}

static int set_size(json_t *resources, const char *key, const struct arguments *arguments, const char *name,
                    struct error *err) {
    const char *text = option(arguments, name);
    if (!text)
        return 0;
    const char *unit = text + strspn(text, DIGITS);
    bool has_units = !streq(key, "vcpu"), gib = *unit == 'G' || *unit == 'g';
    bool unit_known =
        !*unit || (has_units && (gib || *unit == 'M' || *unit == 'm') &&
                   (!unit[1] || strcasecmp(unit + 1, "b") == 0 || strcasecmp(unit + 1, "ib") == 0));
    if (unit == text || unit - text > 9 || !unit_known)
        return error_set(err, -EINVAL, "--%s takes a whole number%s, not \"%s\"", name,
                         has_units ? " of MiB, or a size such as 2G" : "", text);
    return json_object_set_new(resources, key, json_integer(strtoll(text, NULL, 10) * (gib ? 1024 : 1)));
}

int set_texts(json_t *object, const char *names, const struct arguments *arguments, struct error *err) {
    AUTO(strings_done) struct strings keys = {0};
    strings_add_words(&keys, names);
    for (size_t i = 0; i < keys.count; i++) {
        const char *value = option(arguments, keys.items[i]);
        for (char *dash; (dash = strchr(keys.items[i], '-'));)
            *dash = '_';
        if (set_text(object, keys.items[i], value, err) < 0)
            return err->code;
    }
    return 0;
}

int set_resources(json_t *body, const struct arguments *arguments, struct error *err) {
    json_t *resources = json_object();
    (void)json_object_set_new(body, "resources", resources);
    return set_size(resources, "vcpu", arguments, "vcpu", err) ?: set_size(resources, "memory_mib", arguments, "memory", err) ?: set_size(resources, "disk_mib", arguments, "disk", err);
}

int set_settings(json_t *body, const struct arguments *arguments, struct error *err) {
    json_t *rolling = json_object();
    (void)json_object_set_new(body, "rolling_snapshots", rolling);
    const struct strings *credentials = option_values(arguments, "credential");
    if (credentials->count || option(arguments, "no-credentials"))
        (void)json_object_set_new(body, "credentials", json_texts(credentials->items, credentials->count));
    const char *wakes = option(arguments, "auto-wake");
    if (wakes && strcasecmp(wakes, "true") != 0 && strcasecmp(wakes, "false") != 0)
        return error_set(err, -EINVAL, "--auto-wake takes true or false, not \"%s\"", wakes);
    if (wakes)
        (void)json_object_set_new(body, "auto_wake", json_boolean(strcasecmp(wakes, "true") == 0));
    if (set_resources(body, arguments, err) < 0 ||
        set_texts(body, "idle-timeout idle-action ttl ttl-action ttl-scope on-crash", arguments, err) < 0)
        return err->code;
    return set_texts(rolling, "disk-interval full-interval durable-interval", arguments, err);
}

int for_each_word(const struct arguments *arguments, word_fn *act, struct error *err) {
    AUTO_JSON json_t *done = json_array();
    for (size_t i = 0; i < arguments->words.count; i++) {
        json_t *result = NULL;
        if (act(arguments, arguments->words.items[i], &result, err) < 0) {
            cli_note("%s", err->message);
            continue;
        }
        (void)json_array_append_new(done, result);
        if (!option(arguments, "json"))
            puts(json_member_text(result, "id"));
    }
    if (option(arguments, "json"))
        print_json(done);
    return json_array_size(done) == arguments->words.count ? 0 : EXIT_FAILURE;
}
