#include "model/spec.h"

#include "base/text.h"
#include "model/wire_error.h"

bool digest_valid(const char *text) {
    const char *hex = skip_prefix(text, DIGEST_PREFIX);
    return hex && text_is(hex, HEX_DIGITS, 64, 64);
}

bool node_id_valid(const char *text) {
    return text_is(text, LOWER DIGITS "-", 1, 48);
}

int api_key_check(const char *key, struct error *err) {
    if (!text_is(skip_prefix(key, "e2b_") ?: "", HEX_DIGITS, 40, 40))
        return error_set(err, ERR_UNAUTHORIZED, "an API key is \"e2b_\" and 40 lower-case hex digits");
    return 0;
}

int template_ref_parse(const char *text, struct template_ref *out, struct error *err) {
    text = *text ? text : DEFAULT_TEMPLATE;
    struct template_ref ref = {0};
    size_t length = strspn(text, LOWER DIGITS "._-");
    const char *rest = text + length;
    if (!*rest)
        FORMAT(ref.tag, DEFAULT_TAG);
    else if (*rest == ':' && text_is(rest + 1, LOWER UPPER DIGITS "._-", 1, sizeof ref.tag - 1))
        FORMAT(ref.tag, "%s", rest + 1);
    else if (*rest == '@' && digest_valid(rest + 1))
        FORMAT(ref.digest, "%s", rest + 1);
    if (length == 0 || length >= sizeof ref.name || (!*ref.tag && !*ref.digest))
        return error_set(
            err, -EINVAL,
            "template \"%.100s\" is not NAME, NAME:TAG or NAME@sha256:HEX, with NAME in lower case", text);
    memcpy(ref.name, text, length);
    *out = ref;
    return 0;
}

Berth__Resources resources_with_defaults(const Berth__Resources *asked) {
    Berth__Resources full = BERTH__RESOURCES__INIT;
    full.vcpu = asked && asked->vcpu ? asked->vcpu : VCPU_DEFAULT;
    full.memory_mib = asked && asked->memory_mib ? asked->memory_mib : MEMORY_MIB_DEFAULT;
    full.disk_mib = asked && asked->disk_mib ? asked->disk_mib : DISK_MIB_DEFAULT;
    return full;
}

bool resources_equal(const Berth__Resources *a, const Berth__Resources *b) {
    return a->vcpu == b->vcpu && a->memory_mib == b->memory_mib && a->disk_mib == b->disk_mib;
}

static int check_range(const char *field, uint32_t value, uint32_t min, uint32_t max, struct error *err) {
    if (value < min || value > max)
        return error_set(err, -EINVAL, "resources.%s must be from %u to %u, not %u", field, min, max, value);
    return 0;
}

int resources_check(const Berth__Resources *resources, struct error *err) {
    if (!resources)
        return error_set(err, -EINVAL, "resources is missing");
    if (check_range("vcpu", resources->vcpu, 1, VCPU_MAX, err) < 0 ||
        check_range("memory_mib", resources->memory_mib, MEMORY_MIB_MIN, MEMORY_MIB_MAX, err) < 0 ||
        check_range("disk_mib", resources->disk_mib, 1, DISK_MIB_MAX, err) < 0)
        return err->code;
    return 0;
}

int environment_check(const Berth__Environment *env, struct error *err) {
    if (env->n_variables > ENV_COUNT_MAX)
        return error_set(err, -EINVAL, "env has more than %d variables", ENV_COUNT_MAX);
    size_t size = 0;
    for (size_t i = 0; i < env->n_variables; i++) {
        const Berth__Pair *pair = env->variables[i];
        if (!*pair->key || strchr(pair->key, '='))
            return error_set(err, -EINVAL, "env has a name that is empty or holds \"=\": \"%.100s\"",
                             pair->key);
        size += strlen(pair->key) + strlen(pair->value) + 2;
    }
    return size > ENV_BYTES_MAX ? error_set(err, -EINVAL, "env is larger than %d bytes", ENV_BYTES_MAX) : 0;
}

static bool text_fits(const char *text, size_t min, size_t max) {
    size_t length = strlen(text);
    return length >= min && length <= max && utf8_valid(text, length);
}

static int check_name(const char *name, struct error *err) {
    AUTO_FREE char *printable = text_printable(name);
    if (!text_fits(name, 0, SANDBOX_NAME_MAX) || !streq(name, printable))
        return error_set(err, -EINVAL, "name must be at most %d bytes of UTF-8 without control characters",
                         SANDBOX_NAME_MAX);
    /* Or a name could be taken for another sandbox's id. */
    if (skip_prefix(name, "sbx_"))
        return error_set(err, -EINVAL, "name must not start with \"sbx_\"");
    return 0;
}

int create_check(const Berth__CreateSandbox *create, struct error *err) {
    Berth__Resources resources = resources_with_defaults(create->resources);
    if (template_ref_parse(create->template_, &(struct template_ref){0}, err) < 0 ||
        resources_check(&resources, err) < 0 || check_name(create->name, err) < 0)
        return err->code;
    if (create->n_metadata > METADATA_COUNT_MAX)
        return error_set(err, -EINVAL, "metadata has more than %d keys", METADATA_COUNT_MAX);
    for (size_t i = 0; i < create->n_metadata; i++) {
        const Berth__Pair *pair = create->metadata[i];
        if (!text_fits(pair->key, 1, METADATA_KEY_MAX))
            return error_set(err, -EINVAL, "a metadata key must be 1 to %d bytes of UTF-8", METADATA_KEY_MAX);
        if (!text_fits(pair->value, 0, METADATA_VALUE_MAX))
            return error_set(err, -EINVAL, "metadata.%s must be at most %d bytes of UTF-8", pair->key,
                             METADATA_VALUE_MAX);
    }
    return 0;
}

struct hostname hostname_of(const char *sandbox_id) {
    struct hostname name;
    FORMAT(name.text, "%s", sandbox_id);
    char *underscore = strchr(name.text, '_');
    if (underscore)
        *underscore = '-';
    return name;
}
