#include "model/spec.h"

#include "base/clock.h"
#include "base/text.h"
#include "crypto/crypto.h"
#include "model/credential.h"
#include "model/image_name.h"
#include "model/policy.h"
#include "model/template.h"
#include "model/wire_error.h"
#include "network/check.h"

bool digest_valid(const char *text) {
    const char *hex = skip_prefix(text, DIGEST_PREFIX);
    return hex && text_is(hex, HEX_DIGITS, 64, 64);
}

bool node_id_valid(const char *text) {
    return text_is(text, LOWER DIGITS "-", 1, 48);
}

int node_id_check(const char *setting, struct error *err) {
    if (!node_id_valid(setting))
        return error_set(err, -EINVAL, "node.id must be 1 to 48 lower-case letters, digits and hyphens");
    return 0;
}

int api_key_check(const char *key, struct error *err) {
    if (!text_is(skip_prefix(key, "e2b_") ?: "", HEX_DIGITS, 40, 40))
        return error_set(err, ERR_UNAUTHORIZED, "an API key is \"e2b_\" and 40 lower-case hex digits");
    return 0;
}

Berth__Resources resources_over(const Berth__Resources *old, const Berth__Resources *asked) {
    Berth__Resources full = BERTH__RESOURCES__INIT;
    full.vcpu = asked && asked->vcpu ? asked->vcpu : old->vcpu;
    full.memory_mib = asked && asked->memory_mib ? asked->memory_mib : old->memory_mib;
    full.disk_mib = asked && asked->disk_mib ? asked->disk_mib : old->disk_mib;
    return full;
}

Berth__Resources resources_with_defaults(const Berth__Resources *asked) {
    static const Berth__Resources DEFAULTS = {
        .vcpu = VCPU_DEFAULT, .memory_mib = MEMORY_MIB_DEFAULT, .disk_mib = DISK_MIB_DEFAULT};
    return resources_over(&DEFAULTS, asked);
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

static int check_line(const char *field, const char *text, size_t max, struct error *err) {
    AUTO_FREE char *printable = text_printable(text);
    if (!text_fits(text, 0, max) || !streq(text, printable))
        return error_set(err, -EINVAL, "%s must be at most %zu bytes of UTF-8 without control characters",
                         field, max);
    return 0;
}

static int check_name(const char *name, struct error *err) {
    /* Or a name could be taken for an id. */
    if (skip_prefix(name, "sbx_") || skip_prefix(name, SNAPSHOT_ID_PREFIX))
        return error_set(err, -EINVAL, "name must not start with \"sbx_\" or \"" SNAPSHOT_ID_PREFIX "\"");
    return check_line("name", name, SANDBOX_NAME_MAX, err);
}

static int metadata_check(Berth__Pair *const *pairs, size_t count, struct error *err) {
    if (count > METADATA_COUNT_MAX)
        return error_set(err, -EINVAL, "metadata has more than %d keys", METADATA_COUNT_MAX);
    for (size_t i = 0; i < count; i++) {
        if (!text_fits(pairs[i]->key, 1, METADATA_KEY_MAX))
            return error_set(err, -EINVAL, "a metadata key must be 1 to %d bytes of UTF-8", METADATA_KEY_MAX);
        if (!text_fits(pairs[i]->value, 0, METADATA_VALUE_MAX))
            return error_set(err, -EINVAL, "metadata.%s must be at most %d bytes of UTF-8", pairs[i]->key,
                             METADATA_VALUE_MAX);
    }
    return 0;
}

static int check_size(const Berth__Resources *asked, struct error *err) {
    Berth__Resources resources = resources_with_defaults(asked);
    return resources_check(&resources, err);
}

static int check_e2b(const char *json, struct error *err) {
    return text_fits(json, 0, E2B_JSON_MAX)
               ? 0
               : error_set(err, -EINVAL, "the network settings must be at most %d bytes of UTF-8",
                           E2B_JSON_MAX);
}

static int check_queue_timeout(uint64_t ms, struct error *err) {
    return ms > QUEUE_TIMEOUT_MS_MAX ? error_set(err, -EINVAL, "queue_timeout must be at most a day") : 0;
}

static bool has_nul(ProtobufCBinaryData text) {
    return text.len && memchr(text.data, 0, text.len);
}

static int check_exec(const Berth__ExecCommand *exec, struct error *err) {
    size_t size = 0;
    if (exec->n_command < 1 || exec->n_command > ARGV_COUNT_MAX || exec->command[0].len == 0)
        return error_set(err, -EINVAL, "command must be 1 to %d words, and begin with a program's name",
                         ARGV_COUNT_MAX);
    for (size_t i = 0; i < exec->n_command; i++) {
        if (has_nul(exec->command[i]))
            return error_set(err, -EINVAL, "word %zu of command holds a NUL", i);
        size += exec->command[i].len;
    }
    if (size > ARGV_BYTES_MAX)
        return error_set(err, -EINVAL, "command is larger than %d bytes", ARGV_BYTES_MAX);
    if (exec->cwd.len > 4095 || has_nul(exec->cwd))
        return error_set(err, -EINVAL, "cwd must be at most 4095 bytes, without a NUL");
    if (exec->input.len > EXEC_INPUT_MAX)
        return error_set(err, -EINVAL, "input is larger than %d bytes", EXEC_INPUT_MAX);
    if (exec->max_output_bytes > EXEC_OUTPUT_MAX)
        return error_set(err, -EINVAL, "max_output_bytes must be at most %d", EXEC_OUTPUT_MAX);
    if (exec->timeout_ms > 3650 * DAY_MS)
        return error_set(err, -EINVAL, "timeout_ms must be at most ten years");
    return check_line("user", exec->user, 63, err);
}

static int check_create(const Berth__CreateSandbox *create, struct error *err) {
    if (create->lease_ms && (create->lease_ms < SECOND_MS || create->lease_ms > DAY_MS))
        return error_set(err, -EINVAL, "lease must be from a second to a day");
    if (*create->snapshot_id && *create->template_)
        return error_set(err, -EINVAL, "give either template or snapshot_id, not both");
    if (*create->pull_id && (*create->snapshot_id || !id_valid(create->pull_id, "bld_")))
        return error_set(err, -EINVAL, "pull_id must be a build's id, and goes only with a template");
    if (template_or_image_check(create->template_, err) < 0 ||
        template_or_image_check(create->image, err) < 0 || check_size(create->resources, err) < 0 ||
        check_name(create->name, err) < 0 || check_e2b(create->e2b_json, err) < 0 ||
        policy_check(create->policy, err) < 0 || network_policy_check(create->network_policy, err) < 0 ||
        credential_names_check(create->credentials, create->n_credentials, err) < 0)
        return err->code;
    return metadata_check(create->metadata, create->n_metadata, err);
}

static int check_fork(const Berth__ForkSandbox *fork, struct error *err) {
    if (fork->n_children < 1 || fork->n_children > CHILDREN_MAX)
        return error_set(err, -EINVAL, "a fork must have 1 to %d children", CHILDREN_MAX);
    for (size_t i = 0; i < fork->n_children; i++) {
        const Berth__Child *child = fork->children[i];
        if (check_name(child->name, err) < 0 || metadata_check(child->metadata, child->n_metadata, err) < 0)
            return error_wrap(err, "children[%zu]", i);
    }
    return policy_check(&(Berth__Policy){.ttl_ms = fork->ttl_ms, .ttl_scope = fork->ttl_scope}, err);
}

static int check_put_template(const Berth__PutTemplate *put, struct error *err) {
    if (!*put->source == !*put->snapshot_id)
        return error_set(err, -EINVAL, "give either source or snapshot_id");
    if (*put->source && !*put->name && !put->config && !put->resources)
        return error_set(err, -EINVAL, "a source needs a name, a config or resources");
    if ((*put->image || *put->image_digest) &&
        (*put->source || *put->name || !digest_valid(put->image_digest)))
        return error_set(err, -EINVAL, "an image takes a snapshot_id and its image_digest, and no name");
    if (*put->image && image_name_parse(put->image, DOCKER_HUB, &(struct image_name){0}, err) < 0)
        return err->code;
    if ((*put->name && template_name_check(put->name, err) < 0) || check_size(put->resources, err) < 0)
        return err->code;
    return template_config_check(put->config, err);
}

static int check_pool(const Berth__SetPool *pool, struct error *err) {
    if (!*pool->template_ == !*pool->snapshot_id)
        return error_set(err, -EINVAL, "give either template or snapshot_id");
    if (*pool->snapshot_id && !id_valid(pool->snapshot_id, SNAPSHOT_ID_PREFIX))
        return error_set(err, -EINVAL, "snapshot_id is malformed");
    if (pool->size > POOL_SIZE_MAX)
        return error_set(err, -EINVAL, "size must be at most %d", POOL_SIZE_MAX);
    return template_or_image_check(pool->template_, err) ?: check_size(pool->resources, err);
}

static int check_action(const Berth__Command *command, struct error *err) {
    switch (command->action_case) {
    case BERTH__COMMAND__ACTION_CREATE:
        return check_create(command->create, err)
                   ?: check_queue_timeout(command->create->queue_timeout_ms, err);
    case BERTH__COMMAND__ACTION_STOP:
        if (command->stop->grace_ms < NEVER || command->stop->grace_ms > HOUR_MS)
            return error_set(err, -EINVAL, "grace must be at most an hour");
        return 0;
    case BERTH__COMMAND__ACTION_WAKE:
        return check_queue_timeout(command->wake->queue_timeout_ms, err);
    case BERTH__COMMAND__ACTION_EXEC:
        return check_exec(command->exec, err);
    case BERTH__COMMAND__ACTION_FORK:
        return check_fork(command->fork, err) ?: check_queue_timeout(command->fork->queue_timeout_ms, err);
    case BERTH__COMMAND__ACTION_SNAPSHOT:
        if (command->snapshot->kind != KIND(FULL) && command->snapshot->kind != KIND(DISK))
            return error_set(err, -EINVAL, "kind must be full or disk");
        if (command->snapshot->cache && command->snapshot->local)
            return error_set(err, -EINVAL, "a build's step must be durable");
        return check_line("label", command->snapshot->label, LABEL_MAX, err);
    case BERTH__COMMAND__ACTION_UPDATE:
        if (check_size(command->update->resources, err) < 0 ||
            policy_check(command->update->policy, err) < 0 || check_e2b(command->update->e2b_json, err) < 0 ||
            credential_names_check(command->update->credentials, command->update->n_credentials, err) < 0)
            return err->code;
        return metadata_check(command->update->metadata, command->update->n_metadata, err);
    case BERTH__COMMAND__ACTION_SET_NETWORK_POLICY:
        return network_policy_check(command->set_network_policy->policy, err);
    case BERTH__COMMAND__ACTION_PUT_TEMPLATE:
        return check_put_template(command->put_template, err);
    case BERTH__COMMAND__ACTION_DELETE_TEMPLATE:
        /* Elsewhere an empty one stands for the default. */
        return *command->delete_template->template_ ? 0 : error_set(err, -EINVAL, "template is missing");
    case BERTH__COMMAND__ACTION_SET_POOL:
        return check_pool(command->set_pool, err);
    default:
        return 0;
    }
}

Berth__Stored stored_as(const char *id, const struct sha256 *hash) {
    Berth__Stored stored = BERTH__STORED__INIT;
    stored.id = (char *)id;
    stored.manifest_sha256 = pb_bytes(hash, sizeof *hash);
    return stored;
}

int command_check(const Berth__Command *command, struct error *err) {
    if (check_action(command, err) < 0)
        return err->code;
    const char *field = pb_find_bad_text(&command->base);
    return field ? error_set(err, -EINVAL, "%s is not UTF-8", field) : 0;
}

struct hostname hostname_of(const char *sandbox_id) {
    struct hostname name;
    FORMAT(name.text, "%s", sandbox_id);
    char *underscore = strchr(name.text, '_');
    if (underscore)
        *underscore = '-';
    return name;
}
