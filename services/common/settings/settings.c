#include "settings/settings.h"

#include <ctype.h>
#include <ini.h>

#include "base/fs.h"

#define DEFAULT_FILE "/etc/berth/berth.ini"
enum {
    FILE_MAX = 256 * 1024,
    NAMED_FILE_MAX = 16 << 20,
    LINE_LENGTH_MAX = 8192,
    TYPO_EDITS_MAX = 2
};

enum type {
    TEXT,
    INTEGER,
    NUMBER,
    BOOLEAN,
    CHOICE
};

static struct setting {
    const char *key, *fallback;
    double min, max;
    char *given;
    enum type type;
} settings[] = {
#define SETTING(name, kind, initial, low, high, help)                                                        \
    {.key = (name), .type = (kind), .fallback = (initial), .min = (low), .max = (high)},
#include "settings.def"
#undef SETTING
};

/* The first word of each CHOICE; settings_load() fills it in. */
static char choice_defaults[COUNT(settings)][16];

static struct setting *find(const char *key) {
    for (size_t i = 0; i < COUNT(settings); i++)
        if (strcasecmp(settings[i].key, key) == 0)
            return &settings[i];
    return NULL;
}

static int refuse_unknown(const char *key, struct error *err) {
    const struct setting *nearest = &settings[0];
    for (size_t i = 1; i < COUNT(settings); i++)
        if (text_distance(key, settings[i].key) < text_distance(key, nearest->key))
            nearest = &settings[i];
    return error_set(err, -EINVAL, "there is no setting \"%s\"; the nearest is %s", key, nearest->key);
}

int setting_find_key(const char *name, const char **key, struct error *err) {
    const struct setting *setting = find(name);
    if (!setting)
        return refuse_unknown(name, err);
    *key = setting->key;
    return 0;
}

int setting_split(const char *assignment, const char **key, const char **value, struct error *err) {
    const char *equals = strchr(assignment, '=');
    if (!equals)
        return error_set(err, -EINVAL, "--set takes section.key=value, not \"%s\"", assignment);
    AUTO_FREE char *name = xmemdup(assignment, equals - assignment);
    *value = equals + 1;
    return setting_find_key(name, key, err);
}

/* The word of "a|b|c" that `value` is, in any letter case, for the caller to free. */
static char *match_word(const char *words, const char *value) {
    AUTO_FREE char *copy = xstrdup(words);
    for (char *rest = copy, *word; (word = strsep(&rest, "|"));)
        if (strcasecmp(word, value) == 0)
            return xstrdup(word);
    return NULL;
}

static char *normalise(const struct setting *setting, const char *value, struct error *err) {
    switch (setting->type) {
    case INTEGER:
        if (text_to_int(value, (int64_t)setting->min, (int64_t)setting->max, &(int64_t){0}))
            break;
        error_set(err, -EINVAL, "a whole number from %.0f to %.0f", setting->min, setting->max);
        return NULL;
    case NUMBER: {
        char *end;
        double number = strtod(value, &end);
        if (end != value && !*end && number >= setting->min && number <= setting->max)
            break;
        error_set(err, -EINVAL, "a number from %g to %g", setting->min, setting->max);
        return NULL;
    }
    case BOOLEAN: {
        AUTO_FREE char *yes = match_word("true|yes|on|1", value);
        AUTO_FREE char *no = match_word("false|no|off|0", value);
        error_set(err, -EINVAL, "true or false");
        return yes || no ? xstrdup(yes ? "true" : "false") : NULL;
    }
    case CHOICE:
        error_set(err, -EINVAL, "one of %s", setting->fallback);
        return match_word(setting->fallback, value);
    case TEXT:
        break;
    }
    return xstrdup(value);
}

int settings_set(const char *key, const char *value, struct error *err) {
    struct setting *setting = find(key);
    if (!setting)
        return refuse_unknown(key, err);
    char *normal = normalise(setting, value, err);
    if (!normal)
        return error_set(err, -EINVAL, "%s must be %s, not \"%s\"", setting->key, err->message, value);
    free(setting->given);
    setting->given = normal;
    return 0;
}

void setting_unset(const char *key) {
    free(TAKE(find(key)->given));
}

static int on_ini_value(void *arg, const char *section, const char *name, const char *value) {
    struct error *err = arg;
    if (err->code < 0)
        return 1;
    /* inih leaves the spaces of "[ node ]", and the quotes that people put around values. */
    section += strspn(section, " \t");
    AUTO_FREE char *key =
        xasprintf("%.*s%s%s", (int)strcspn(section, " \t"), section, *section ? "." : "", name);
    size_t length = strlen(value);
    size_t quoted = length >= 2 && strchr("\"'", *value) && value[length - 1] == *value;
    AUTO_FREE char *bare = xmemdup(value + quoted, length - 2 * quoted);
    struct error cause;
    if (settings_set(key, bare, &cause) == 0)
        return 1;
    *err = cause;
    return 0;
}

static int load_file(const char *path, struct error *err) {
    AUTO_BYTES struct bytes content = {0};
    if (file_read(path, FILE_MAX, &content, err) < 0)
        return err->code;
    char *text = (char *)content.data;
    if (strlen(text) != content.size)
        return error_set(err, -EINVAL, "%s is UTF-16 or not text; save it as UTF-8", path);
    for (size_t at = 0, line_start = 0; at < content.size; at++) {
        if (text[at] == '\r' && text[at + 1] != '\n')
            text[at] = '\n';
        if (text[at] == '\n')
            line_start = at + 1;
        else if (at - line_start >= LINE_LENGTH_MAX - 4)
            return error_set(err, -EINVAL, "%s has a line longer than %d bytes", path, LINE_LENGTH_MAX - 4);
    }

    /* Debian's inih takes its options at run time. An indented line is not a continuation here. */
    ini_max_line = LINE_LENGTH_MAX;
    ini_allow_multiline = false;
    ini_inline_comment_prefixes = ";#";
    err->code = 0;
    int line = ini_parse_string(text, on_ini_value, err);
    if (line == 0)
        return 0;
    if (err->code == 0)
        error_set(err, -EINVAL, "expected \"[section]\" or \"key = value\"");
    return error_wrap(err, "%s, line %d", path, line);
}

char *setting_as_variable(const char *key, const char *value) {
    char *variable = xasprintf("BERTH_%s=%s", key, value);
    for (char *c = variable; *c != '='; c++)
        *c = (char)(*c == '.' ? '_' : toupper(*c));
    return variable;
}

static char *variable_of(const char *key) {
    char *name = setting_as_variable(key, "");
    name[strlen(name) - 1] = '\0';
    return name;
}

/* Other variables begin with BERTH_ too, so only one that is nearly a setting's is taken for a mistake. */
static int refuse_mistyped_variables(struct error *err) {
    for (char **at = environ; *at; at++) {
        if (!skip_prefix(*at, "BERTH_"))
            continue;
        AUTO_FREE char *given = xmemdup(*at, strcspn(*at, "="));
        AUTO_FREE char *nearest = NULL;
        for (size_t i = 0; i < COUNT(settings); i++) {
            AUTO_FREE char *name = variable_of(settings[i].key);
            if (!nearest || text_distance(given, name) < text_distance(given, nearest))
                free(TAKE_AS(nearest, xstrdup(name)));
        }
        if (!streq(given, nearest) && text_distance(given, nearest) <= TYPO_EDITS_MAX)
            return error_set(err, -EINVAL, "there is no setting $%s; the nearest is $%s", given, nearest);
    }
    return 0;
}

int settings_load(const char *file, const struct strings *overrides, struct error *err) {
    file = file ?: getenv("BERTH_CONFIG") ?: access(DEFAULT_FILE, F_OK) == 0 ? DEFAULT_FILE : "";
    if ((*file && load_file(file, err) < 0) || refuse_mistyped_variables(err) < 0)
        return err->code;

    for (size_t i = 0; i < COUNT(settings); i++) {
        const char *fallback = settings[i].fallback;
        if (settings[i].type == CHOICE)
            FORMAT(choice_defaults[i], "%.*s", (int)strcspn(fallback, "|"), fallback);
        AUTO_FREE char *name = variable_of(settings[i].key);
        const char *value = getenv(name);
        if (value && settings_set(settings[i].key, value, err) < 0)
            return error_wrap(err, "$%s", name);
    }

    for (size_t i = 0; overrides && i < overrides->count; i++) {
        const char *key = "", *value = "";
        if (setting_split(overrides->items[i], &key, &value, err) < 0 || settings_set(key, value, err) < 0)
            return err->code;
    }
    return 0;
}

const char *setting_text(const char *key) {
    const struct setting *setting = find(key);
    assert(setting);
    return setting->given
               ?: setting->type == CHOICE ? choice_defaults[setting - settings]
                                          : setting->fallback;
}

int64_t setting_int(const char *key) {
    return strtoll(setting_text(key), NULL, 10);
}

double setting_number(const char *key) {
    return strtod(setting_text(key), NULL);
}

bool setting_bool(const char *key) {
    return streq(setting_text(key), "true");
}

bool setting_given(const char *key) {
    return find(key)->given;
}

int setting_read_file(const char *key, struct bytes *out, struct error *err) {
    const char *path = setting_text(key);
    if (*path && (file_read(path, NAMED_FILE_MAX, out, err) < 0 || text_check_file(path, *out, err) < 0))
        return error_wrap(err, "%s", key);
    return 0;
}

void settings_export(struct strings *environment) {
    for (size_t i = 0; i < COUNT(settings); i++) {
        if (!settings[i].given)
            continue;
        AUTO_FREE char *variable = setting_as_variable(settings[i].key, settings[i].given);
        strings_add(environment, "%s", variable);
    }
}
