#include "remembered.h"

#include "services.h"
#include "settings/settings.h"

#define FILE_NAME "settings.json"
/* stack.json has the stack's key. A second copy here would win over a new key in the settings file. */
#define BOOTSTRAP_KEY "edge.bootstrap_key"

enum {
    FILE_FORMAT = 1,
    FILE_MAX = 1 << 20
};

void start_options_done(struct start_options *options) {
    json_decref(TAKE(options->remembered));
    json_decref(TAKE(options->given));
    json_decref(TAKE(options->merged));
}

static bool is_setting(const char *name) {
    return !words_have("config join", name);
}

/* ---- The file ---- */

static bool holds_only_texts(json_t *object) {
    const char *name;
    json_t *value;
    json_object_foreach (object, name, value)
        if (!json_is_string(value))
            return false;
    return json_is_object(object);
}

static int read_file(const struct stack *stack, json_t **out, bool *had_tls, struct error *err) {
    struct path path = path_of("%s/" FILE_NAME, stack->dir.text);
    AUTO(bytes_wipe) struct bytes content = {0};
    /* Root runs the programs that it names, and stack_load() refuses a directory that others can write. */
    int r =
        stack_load(&(struct stack){.dir = stack->dir}, err) ?: file_read(path.text, FILE_MAX, &content, err);
    if (r == -ENOENT)
        *out = json_object();
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    AUTO_JSON json_t *file = json_loads((const char *)content.data, 0, NULL);
    if (json_member_int(file, "format") > FILE_FORMAT)
        return error_set(err, -EPROTO, "%s was written by a newer Berth", path.text);
    if (!holds_only_texts(json_object_get(file, "options")))
        return error_set(err, -EBADMSG, "%s is damaged; remove it, and give `berth up` its options again",
                         path.text);
    *out = json_incref(json_object_get(file, "options"));
    *had_tls = json_is_true(json_object_get(file, "tls"));
    return 0;
}

static json_t *to_remember(const struct start_options *options) {
    json_t *kept = checked(json_copy(options->merged));
    (void)json_object_del(kept, BOOTSTRAP_KEY);
    return kept;
}

int start_options_save(const struct start_options *options, const struct stack *stack, struct error *err) {
    bool has_tls = *setting_text("edge.tls_cert");
    AUTO_JSON json_t *file =
        json_pack("{si so sb}", "format", FILE_FORMAT, "options", to_remember(options), "tls", has_tls);
    if (json_equal(json_object_get(file, "options"), options->remembered) && has_tls == options->had_tls)
        return 0;
    AUTO_FREE char *text = json_line(file);
    return file_replace(IN_STACK(stack, FILE_NAME), text, strlen(text), 0600, true, err);
}

int remembered_show(const struct stack *stack, json_t **out, struct error *err) {
    if (read_file(stack, out, &(bool){false}, err) < 0)
        return err->code;
    const char *name;
    json_t *value;
    json_object_foreach (*out, name, value) {
        const char *url = strstr(json_string_value(value), "://");
        if (services_setting_is_secret(name) || (url && strchr(url, '@')))
            (void)json_object_set_new(*out, name, json_null());
    }
    return 0;
}

/* ---- The command line ---- */

static bool is_path(const char *name, const char *value) {
    if (words_have("priv.qemu priv.firecracker", name))
        return strchr(value, '/');
    return !is_setting(name) || services_setting_is_file(name);
}

static int add_given(json_t *given, const char *name, const char *value, struct error *err) {
    /* It would drop the operator's deny list, or the API's TLS. */
    if (!*value && is_path(name, value))
        return error_set(err, -EINVAL, "--set %s names no file; to forget it, give --unset %s", name, name);
    /* Links stay as they are, since a certificate is often renewed by moving one. */
    AUTO_FREE char *directory = is_path(name, value) && *value != '/' ? get_current_dir_name() : NULL;
    AUTO_FREE char *whole = directory ? xasprintf("%s/%s", directory, value) : xstrdup(value);
    if (json_object_set_new(given, name, json_string(whole)) < 0)
        return error_set(err, -EINVAL, "the value of %s is not UTF-8", name);
    return 0;
}

static int read_given(const struct arguments *arguments, json_t *given, struct error *err) {
    const struct strings *assignments = option_values(arguments, "set");
    for (size_t i = 0; i < assignments->count; i++) {
        const char *key = "", *value = "";
        if (setting_split(assignments->items[i], &key, &value, err) < 0 ||
            add_given(given, key, value, err) < 0)
            return err->code;
    }
    static const char *const OPTIONS[][2] = {
        {"listen", "edge.listen"}, {"config", "config"}, {"join", "join"}};
    for (size_t i = 0; i < COUNT(OPTIONS); i++) {
        const char *value = option(arguments, OPTIONS[i][0]);
        if (value && add_given(given, OPTIONS[i][1], value, err) < 0)
            return err->code;
    }
    return 0;
}

static int forget(json_t *merged, const char *name, struct error *err) {
    name = streq(name, "listen") ? "edge.listen" : name;
    /* By its spelling first, since it may be a setting that this version no longer has. */
    if (json_object_del(merged, name) == 0 || !is_setting(name))
        return 0;
    if (setting_find_key(name, &name, err) < 0)
        return error_wrap(err, "--unset");
    (void)json_object_del(merged, name);
    return 0;
}

int start_options_read(const struct stack *stack, const struct arguments *arguments,
                       struct start_options *out, struct error *err) {
    *out = (struct start_options){.given = json_object()};
    int r = read_file(stack, &out->remembered, &out->had_tls, err);
    /* Anyone may run `berth doctor`. */
    if (r == -EACCES)
        out->remembered = json_object();
    else if (r < 0)
        return r;
    out->merged = checked(json_copy(out->remembered));
    const struct strings *unset = option_values(arguments, "unset");
    for (size_t i = 0; i < unset->count; i++)
        if (forget(out->merged, unset->items[i], err) < 0)
            return err->code;
    if (read_given(arguments, out->given, err) < 0)
        return err->code;
    (void)json_object_update(out->merged, out->given);
    return 0;
}

bool start_options_differ(const struct start_options *options, const struct stack *stack) {
    AUTO_JSON json_t *kept = to_remember(options);
    const char *key = json_member_text(options->given, BOOTSTRAP_KEY);
    return !json_equal(kept, options->remembered) || (*key && !streq(key, stack->api_key.text));
}

/* ---- Settings ---- */

static void note_remembered(const struct start_options *options) {
    char names[1024] = "";
    const char *name;
    json_t *value;
    json_object_foreach (options->merged, name, value)
        if (!json_object_get(options->given, name))
            text_format(names + strlen(names), sizeof names - strlen(names), "%s%s", *names ? ", " : "",
                        name);
    if (*names)
        cli_note("Remembered from an earlier start: %s. `berth status --settings` shows them, and --unset "
                 "forgets one",
                 names);
}

static int apply_setting(const struct start_options *options, const char *name, struct error *err) {
    const char *key = "";
    if (setting_find_key(name, &key, err) < 0)
        return err->code;
    AUTO_FREE char *replaced = setting_given(key) ? xstrdup(setting_text(key)) : NULL;
    if (settings_set(key, json_member_text(options->merged, name), err) < 0)
        return err->code;
    if (replaced && !streq(replaced, setting_text(key)) && !json_object_get(options->given, name))
        cli_note("The remembered %s wins over the value in the settings file or the environment", key);
    return 0;
}

int start_options_check_tls(const struct start_options *options, struct error *err) {
    bool is_remembered =
        json_object_get(options->merged, "edge.listen") && !json_object_get(options->given, "edge.listen");
    if (!is_remembered || !options->had_tls || *setting_text("edge.tls_cert"))
        return 0;
    return error_set(err, -EINVAL,
                     "the remembered address %s was served with TLS, and there is no edge.tls_cert now; "
                     "set that again, or give --listen to go without",
                     setting_text("edge.listen"));
}

int start_options_apply(const struct start_options *options, struct error *err) {
    note_remembered(options);
    if (settings_load(json_string_value(json_object_get(options->merged, "config")), NULL, err) < 0)
        return err->code;
    const char *name;
    json_t *value;
    json_object_foreach (options->merged, name, value)
        if (is_setting(name) && apply_setting(options, name, err) < 0)
            return err->code;
    return 0;
}
