#include "model/template.h"

#include "base/text.h"
#include "model/image_name.h"

int template_ref_parse(const char *text, struct template_ref *out, struct error *err) {
    text = *text ? text : DEFAULT_TEMPLATE;
    struct template_ref ref = {0};
    bool unnamed = digest_valid(text);
    size_t length = unnamed ? 0 : strspn(text, LOWER DIGITS "._-");
    const char *rest = text + length;
    if (!*rest)
        FORMAT(ref.tag, DEFAULT_TAG);
    else if (*rest == ':' && text_is(rest + 1, LOWER UPPER DIGITS "._-", 1, sizeof ref.tag - 1))
        FORMAT(ref.tag, "%s", rest + 1);
    else if (unnamed || (*rest == '@' && digest_valid(rest + 1)))
        FORMAT(ref.digest, "%s", rest + !unnamed);
    if ((length == 0 && !unnamed) || length >= sizeof ref.name || (!*ref.tag && !*ref.digest))
        return error_set(
            err, -EINVAL,
            "template \"%.100s\" is not NAME, NAME:TAG or NAME@sha256:HEX, with NAME in lower case", text);
    memcpy(ref.name, text, length);
    *out = ref;
    return 0;
}

int template_or_image_check(const char *text, struct error *err) {
    if (template_ref_parse(text, &(struct template_ref){0}, &(struct error){0}) == 0)
        return 0;
    if (image_name_parse(text, DOCKER_HUB, &(struct image_name){0}, err) < 0)
        return error_wrap(err, "template");
    return 0;
}

int template_name_check(const char *text, struct error *err) {
    struct template_ref ref = {0};
    if (!*text || !strchr(LOWER DIGITS, *text) || template_ref_parse(text, &ref, err) < 0 || *ref.digest)
        return error_set(
            err, -EINVAL,
            "the name \"%.100s\" must be NAME or NAME:TAG, each of up to 63 letters, digits, \".\", \"_\" and \"-\", with NAME in lower case",
            text);
    return streq(ref.name, EMPTY_TEMPLATE)
               ? error_set(err, -EINVAL, "the name " EMPTY_TEMPLATE " is reserved")
               : 0;
}

bool is_interpreter_template(const char *reference) {
    return streq(reference, INTERPRETER_TEMPLATE) || streq(reference, INTERPRETER_TEMPLATE ":" DEFAULT_TAG);
}

int template_config_check(const Berth__TemplateConfig *config, struct error *err) {
    if (!config)
        return 0;
    if (protobuf_c_message_get_packed_size(&config->base) > CONFIG_BYTES_MAX)
        return error_set(err, -EINVAL, "config is larger than %d bytes", CONFIG_BYTES_MAX);
    if (config->n_entrypoint > CONFIG_WORDS_MAX || config->n_command > CONFIG_WORDS_MAX ||
        config->n_ready_command > CONFIG_WORDS_MAX)
        return error_set(err, -EINVAL, "config has a command of more than %d words", CONFIG_WORDS_MAX);
    if (strlen(config->user) > 63)
        return error_set(err, -EINVAL, "config.user must be at most 63 bytes");
    if (*config->workdir && *config->workdir != '/')
        return error_set(err, -EINVAL, "config.workdir must be an absolute path");
    if (config->ready_port > 65535 || config->ready_timeout_ms > READY_MS_MAX)
        return error_set(err, -EINVAL,
                         "config.ready_port must be a port, and config.ready_timeout at most %d s",
                         READY_MS_MAX / 1000);
    return config->env ? environment_check(config->env, err) : 0;
}

bool template_starts(const Berth__TemplateConfig *config) {
    return config &&
           (config->n_entrypoint || config->n_command || config->n_ready_command || config->ready_port);
}

struct id stock_key(const char *digest, const Berth__Resources *resources, const char *image_id) {
    struct id key = id_from(image_id);
    if (!*image_id)
        FORMAT(key.text, "%.32s/%u/%u/%u", skip_prefix(digest, DIGEST_PREFIX) ?: "", resources->vcpu,
               resources->memory_mib, resources->disk_mib);
    return key;
}
