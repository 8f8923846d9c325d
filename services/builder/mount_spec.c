#include "mount_spec.h"

#define TYPES "bind cache tmpfs secret ssh"
#define SIZE_UNITS "kmgt"

enum {
    ID_MAX = INT32_MAX,
    TEXT_MAX = 16384
};

static const char *const TYPE_NAMES[] = {"bind", "cache", "tmpfs", "secret", "ssh"};

/* The keys that only some types take. */
static const char *const TYPES_OF_KEYS[][2] = {
    {"required", "secret ssh"},   {"size", "tmpfs"},
    {"sharing", "cache"},         {"env", "secret"},
    {"mode", "cache secret ssh"}, {"uid", "cache secret ssh"},
    {"gid", "cache secret ssh"},  {"from", "bind cache"},
};

/* As in CSV: a field in double quotes may have commas, and two quotes for one. */
static char *next_field(const char **text) {
    char *field = xcalloc(strlen(*text) + 1, 1), *end = field;
    bool quoted = **text == '"';
    for (*text += quoted; **text && (quoted || **text != ','); ++*text) {
        if (quoted && **text == '"' && (*text)[1] != '"') {
            quoted = false;
            continue;
        }
        *text += quoted && **text == '"';
        *end++ = **text;
    }
    *text += **text == ',';
    return field;
}

/* With the usual name of each key. One without a value is true. */
static int read_fields(const char *text, struct scope scope, json_t *out, struct error *err) {
    static const char *const ALIASES[][2] = {{"src", "source"},
                                             {"dst", "target"},
                                             {"destination", "target"},
                                             {"ro", "readonly"},
                                             {"rw", "readwrite"}};
    if (strlen(text) > TEXT_MAX)
        return error_set(err, -EINVAL, "it is longer than %d bytes", TEXT_MAX);
    while (*text) {
        AUTO_FREE char *field = next_field(&text);
        char *rest = field;
        const char *key = text_lower(strsep(&rest, "="));
        for (size_t i = 0; i < COUNT(ALIASES); i++)
            key = streq(key, ALIASES[i][0]) ? ALIASES[i][1] : key;
        if (!words_have(
                "type from source target readonly readwrite required size id sharing mode uid gid env", key))
            return error_set(err, -EINVAL, "it has no key \"%.100s\"", key);
        if (!rest && !words_have("readonly readwrite required", key))
            return error_set(err, -EINVAL, "%s needs a value", key);
        AUTO_FREE char *value = word_expand(rest ?: "true", scope, err);
        if (!value)
            return err->code;
        (void)json_object_set_new(out, key, json_text(value));
    }
    return 0;
}

static bool read_bool(const json_t *fields, const char *key, bool fallback, struct error *err) {
    const char *value = json_string_value(json_object_get(fields, key));
    if (value && !words_have("1 t T true True TRUE 0 f F false False FALSE", value))
        error_set(err, -EINVAL, "%s must be true or false", key);
    return value ? words_have("1 t T true True TRUE", value) : fallback;
}

static int64_t read_number(const json_t *fields, const char *key, int base, int64_t max, int64_t fallback,
                           struct error *err) {
    const char *value = json_string_value(json_object_get(fields, key));
    int64_t number = value ? strtoll(value, NULL, base) : fallback;
    if (value && (!text_is(value, base == 8 ? "01234567" : DIGITS, 1, 10) || number > max))
        error_set(err, -EINVAL, "%s must be %s", key, base == 8 ? "octal, such as 0755" : "a number");
    return number;
}

/* Such as 4096, 64k or 1.5GiB. */
static int64_t read_size(const char *value, struct error *err) {
    AUTO_FREE char *text = text_lower(xstrdup(value));
    char *unit;
    double size = strtod(text, &unit);
    bool is_number = unit > text && strspn(text, DIGITS ".") == (size_t)(unit - text);
    unit += *unit == ' ';
    const char *power = *unit ? strchr(SIZE_UNITS, *unit) : NULL;
    if (power)
        size *= (double)(INT64_C(1) << 10 * (strlen(SIZE_UNITS) - strlen(power) + 1));
    unit += !!power;
    if (is_number && size < (double)(INT64_C(1) << 60) &&
        (!*unit || streq(unit, "b") || (power && streq(unit, "ib"))))
        return (int64_t)size;
    return error_set(err, -EINVAL, "size must be in bytes, or such as 64m");
}

static int check_type(const json_t *fields, struct mount_spec *out, struct error *err) {
    AUTO_FREE char *type = text_lower(xstrdup(json_string_value(json_object_get(fields, "type")) ?: "bind"));
    AUTO_FREE char *sharing = text_lower(xstrdup(json_member_text(fields, "sharing")));
    if (!words_have(TYPES, type))
        return error_set(err, -EINVAL, "type must be one of: " TYPES);
    for (size_t i = 0; i < COUNT(TYPE_NAMES); i++)
        out->type = streq(type, TYPE_NAMES[i]) ? i : out->type;
    for (size_t i = 0; i < COUNT(TYPES_OF_KEYS); i++)
        if (*json_member_text(fields, TYPES_OF_KEYS[i][0]) && !words_have(TYPES_OF_KEYS[i][1], type))
            return error_set(err, -EINVAL, "%s does not go with type=%s", TYPES_OF_KEYS[i][0], type);
    /* Each build has its own copy of a cache, which is all that any of these promises. */
    if (*sharing && !words_have("shared private locked", sharing))
        return error_set(err, -EINVAL, "sharing must be shared, private or locked");
    return 0;
}

static int fill_defaults(struct mount_spec *spec, struct error *err) {
    if (spec->type == MOUNT_SECRET) {
        if (*spec->id && *spec->source)
            return error_set(err, -EINVAL, "a secret has an id or a source, and not both");
        if (!*spec->id)
            free(TAKE_AS(spec->id, xstrdup(*spec->source ? spec->source : path_last(spec->target))));
        if (!*spec->id)
            return error_set(err, -EINVAL, "a secret needs an id or a target");
        if (!*spec->target && !*spec->env)
            free(TAKE_AS(spec->target, xasprintf("/run/secrets/%s", path_last(spec->id))));
    } else if (spec->type != MOUNT_SSH && !*spec->target) {
        return error_set(err, -EINVAL, "it needs a target");
    } else if (spec->type == MOUNT_CACHE && !*spec->id) {
        AUTO_FREE char *clean = path_clean(spec->target);
        free(TAKE_AS(spec->id, xasprintf("%s%s", *spec->target == '/' ? "/" : "", clean)));
    }
    return 0;
}

static int parse(const char *text, struct scope scope, struct mount_spec *out, struct error *err) {
    AUTO_JSON json_t *fields = json_object();
    if (read_fields(text, scope, fields, err) < 0 || check_type(fields, out, err) < 0)
        return err->code;
    err->code = 0;
    out->from = xstrdup(json_member_text(fields, "from"));
    out->source = xstrdup(json_member_text(fields, "source"));
    out->id = xstrdup(json_member_text(fields, "id"));
    out->env = xstrdup(json_member_text(fields, "env"));
    out->target = xstrdup(json_member_text(fields, "target"));
    out->read_only =
        read_bool(fields, "readonly", !read_bool(fields, "readwrite", out->type != MOUNT_BIND, err), err);
    out->required = read_bool(fields, "required", false, err);
    out->uid = read_number(fields, "uid", 10, ID_MAX, 0, err);
    out->gid = read_number(fields, "gid", 10, ID_MAX, 0, err);
    out->mode = read_number(fields, "mode", 8, 07777, out->type == MOUNT_SECRET ? 0400 : 0755, err);
    out->size = json_object_get(fields, "size") ? read_size(json_member_text(fields, "size"), err) : 0;
    return err->code ?: fill_defaults(out, err);
}

int mount_spec_parse(const char *text, struct scope scope, struct mount_spec *out, struct error *err) {
    return parse(text, scope, out, err) < 0 ? error_wrap(err, "--mount") : 0;
}

void mount_spec_done(struct mount_spec *spec) {
    free(spec->from);
    free(spec->source);
    free(spec->id);
    free(spec->env);
    free(spec->target);
    *spec = (struct mount_spec){0};
}
