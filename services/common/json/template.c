#include "json/template.h"

#include "base/clock.h"
#include "model/template.h"

enum {
    REGISTRIES_MAX = 64
};

Berth__Resources field_resources(const struct fields *fields) {
    struct fields size = fields_nested(fields, "resources", "vcpu memory_mib disk_mib");
    Berth__Resources resources = BERTH__RESOURCES__INIT;
    resources.vcpu = field_int(&size, "vcpu", 1, VCPU_MAX, 0);
    resources.memory_mib = field_int(&size, "memory_mib", MEMORY_MIB_MIN, MEMORY_MIB_MAX, 0);
    resources.disk_mib = field_int(&size, "disk_mib", 1, DISK_MIB_MAX, 0);
    return resources;
}

void field_check_registries(const struct fields *fields) {
    size_t index;
    const json_t *item;
    json_array_foreach (field_list(fields, "registries", REGISTRIES_MAX), index, item) {
        struct fields registry = fields_item(fields, "registries", item, index,
                                             "host username password identity_token plain_http");
        field_require(&registry, "host");
        (void)field_text(&registry, "host", 300);
        (void)field_text(&registry, "username", 1024);
        (void)field_text(&registry, "password", 16384);
        (void)field_text(&registry, "identity_token", 16384);
        (void)field_bool(&registry, "plain_http", false);
    }
}

json_t *json_resources(const Berth__Resources *resources) {
    return json_pack("{si si si}", "vcpu", resources->vcpu, "memory_mib", resources->memory_mib, "disk_mib",
                     resources->disk_mib);
}

static int by_key(const void *a, const void *b) {
    return strcmp((*(Berth__Pair *const *)a)->key, (*(Berth__Pair *const *)b)->key);
}

Berth__TemplateConfig *field_template_config(const struct fields *parent) {
    struct fields fields = fields_nested(
        parent, "config",
        "env user workdir entrypoint command ready_port ready_command ready_timeout shell on_build");
    AUTO(pairs_done) struct pairs variables = field_pairs(&fields, "env");
    /* So that their order is no part of a release's digest. */
    if (variables.count)
        qsort(variables.items, variables.count, sizeof(void *), by_key);
    Berth__Environment env = field_environment(&fields, variables);
    AUTO(strings_done) struct strings entrypoint = {0};
    AUTO(strings_done) struct strings command = {0};
    AUTO(strings_done) struct strings ready = {0};
    field_texts(&fields, "entrypoint", CONFIG_WORDS_MAX, &entrypoint);
    field_texts(&fields, "command", CONFIG_WORDS_MAX, &command);
    field_texts(&fields, "ready_command", CONFIG_WORDS_MAX, &ready);
    AUTO(strings_done) struct strings shell = {0};
    AUTO(strings_done) struct strings on_build = {0};
    field_texts(&fields, "shell", CONFIG_WORDS_MAX, &shell);
    field_texts(&fields, "on_build", CONFIG_WORDS_MAX, &on_build);
    int64_t timeout_ms = field_duration(&fields, "ready_timeout");

    Berth__TemplateConfig config = BERTH__TEMPLATE_CONFIG__INIT;
    config.env = &env;
    config.user = field_text(&fields, "user", 63);
    config.workdir = field_text(&fields, "workdir", 4095);
    config.entrypoint = entrypoint.items;
    config.n_entrypoint = entrypoint.count;
    config.command = command.items;
    config.n_command = command.count;
    config.ready_command = ready.items;
    config.n_ready_command = ready.count;
    config.shell = shell.items;
    config.n_shell = shell.count;
    config.on_build = on_build.items;
    config.n_on_build = on_build.count;
    config.ready_port = field_int(&fields, "ready_port", 0, 65535, 0);
    config.ready_timeout_ms = MIN(timeout_ms, UINT32_MAX);
    return fields.object && !fields.err->code && template_config_check(&config, fields.err) == 0
               ? pb_copy(&config.base)
               : NULL;
}

json_t *json_template_config(const Berth__TemplateConfig *config) {
    static const Berth__TemplateConfig NONE = BERTH__TEMPLATE_CONFIG__INIT;
    config = config ?: &NONE;
    json_t *env = json_object();
    for (size_t i = 0; config->env && i < config->env->n_variables; i++)
        (void)json_object_set_new(env, config->env->variables[i]->key,
                                  json_text(config->env->variables[i]->value));
    return json_pack("{so so so so so si so ss so so}", "env", env, "user", json_text(config->user),
                     "workdir", json_text(config->workdir), "entrypoint",
                     json_texts(config->entrypoint, config->n_entrypoint), "command",
                     json_texts(config->command, config->n_command), "ready_port", config->ready_port,
                     "ready_command", json_texts(config->ready_command, config->n_ready_command),
                     "ready_timeout", duration_format(config->ready_timeout_ms ?: READY_MS_DEFAULT).text,
                     "shell", json_texts(config->shell, config->n_shell), "on_build",
                     json_texts(config->on_build, config->n_on_build));
}
