#include "build_secrets.h"

#include "cli.h"
#include "crypto/crypto.h"

#define USAGE "--secret takes id=ID, and src=FILE or env=NAME after a comma"

/* Borrowed, and NULL where it was not given. */
struct secret_option {
    const char *id, *file, *variable;
};

/* Cuts `text` up. A message repeats nothing of it, in case it is a secret's value. */
static int parse(char *text, struct secret_option *out, struct error *err) {
    const char *type = "";
    for (char *value; (value = strsep(&text, ","));) {
        const char *key = text_lower(strsep(&value, "="));
        if (!value || !*value || !words_have("id src source env type", key))
            return error_set(err, -EINVAL, USAGE);
        if (streq(key, "type"))
            type = value;
        else if (streq(key, "id"))
            out->id = value;
        else if (streq(key, "env"))
            out->variable = value;
        else
            out->file = value;
    }
    if (!out->id || (out->file && out->variable) || (*type && !words_have("file env", type)))
        return error_set(err, -EINVAL, USAGE);
    if (streq(type, "env") && !out->variable)
        out->variable = TAKE(out->file) ?: out->id;
    /* An id alone names a variable if that is set, and else a file. */
    if (!*type && !out->file && !out->variable && getenv(out->id))
        out->variable = out->id;
    return 0;
}

static int add_secret(json_t *list, const char *text, size_t limit, struct error *err) {
    AUTO_FREE char *copy = xstrdup(text);
    AUTO(bytes_wipe) struct bytes content = {0};
    struct secret_option secret = {0};
    if (parse(copy, &secret, err) < 0)
        return err->code;
    const char *value = secret.variable ? getenv(secret.variable) : NULL;
    if (secret.variable && !value)
        return error_set(err, -EINVAL, "--secret: the variable %s is not set", secret.variable);
    if (!value && read_given_file(secret.file ?: secret.id, limit, &content, err) < 0)
        return error_wrap(err, "--secret");
    AUTO_FREE char *encoded =
        value ? base64_encode(value, strlen(value)) : base64_encode(content.data, content.size);
    return json_array_append_new(list,
                                 json_pack("{so ss}", "id", json_text(secret.id), "value_base64", encoded));
}

int set_build_secrets(json_t *body, const struct strings *values, size_t limit, struct error *err) {
    json_t *list = json_array();
    (void)json_object_set_new(body, "secrets", list);
    for (size_t i = 0; i < values->count; i++)
        if (add_secret(list, values->items[i], limit, err) < 0)
            return err->code;
    return 0;
}
