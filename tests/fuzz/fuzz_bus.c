/* Each kind of message on the bus, and the checks that decide whether a command or a credential goes further.
 */
#include "credential.pb-c.h"
#include "fuzz.h"
#include "model/credential.h"
#include "model/platform.h"
#include "model/policy.h"
#include "model/template.h"
#include "model/wire_error.h"
#include "node.pb-c.h"
#include "wire.h"
#include "json/network.h"

/* What has passed goes into PostgreSQL and JSON, which take only UTF-8. */
static void assert_text(const char *text) {
    assert(utf8_valid(text, strlen(text)));
}

static void assert_pairs(Berth__Pair *const *pairs, size_t count) {
    for (size_t i = 0; i < count; i++) {
        assert_text(pairs[i]->key);
        assert_text(pairs[i]->value);
    }
}

static void assert_create(const Berth__CreateSandbox *create) {
    assert_text(create->name);
    assert_text(create->template_);
    assert_pairs(create->metadata, create->n_metadata);
    for (size_t i = 0; i < create->n_credentials; i++)
        assert_text(create->credentials[i]);
    Berth__Policy policy = policy_over(NULL, create->policy);
    assert(policy_check(&policy, &(struct error){0}) == 0);
    AUTO_JSON json_t *network =
        create->network_policy ? network_policy_json(create->network_policy) : json_null();
    assert(network);
}

static void assert_config(const Berth__TemplateConfig *config) {
    if (!config)
        return;
    assert_text(config->user);
    assert_text(config->workdir);
    if (config->env)
        assert_pairs(config->env->variables, config->env->n_variables);
    for (size_t i = 0; i < config->n_command; i++)
        assert_text(config->command[i]);
}

static void use_command(const void *message) {
    const Berth__Command *command = message;
    struct error err = {0};
    if (command_check(command, &err) < 0) {
        assert(err.code == ERR_INVALID_REQUEST && *err.message);
    } else if (command->action_case == BERTH__COMMAND__ACTION_CREATE) {
        assert_create(command->create);
    } else if (command->action_case == BERTH__COMMAND__ACTION_UPDATE) {
        assert_pairs(command->update->metadata, command->update->n_metadata);
    } else if (command->action_case == BERTH__COMMAND__ACTION_PUT_TEMPLATE) {
        assert_text(command->put_template->name);
        assert_config(command->put_template->config);
    }
}

static void use_heartbeat(const void *message) {
    const char *platform = ((const Berth__Heartbeat *)message)->platform;
    (void)platform_can_load(platform, platform);
}

static void use_error(const void *message) {
    assert(error_from_wire(&(struct error){0}, message) < 0);
}

static void use_environment(const void *message) {
    (void)environment_check(message, &(struct error){0});
}

static void use_usage(const void *message) {
    struct host host;
    if (usage_check(message, &(struct error){0}) == 0 && host_parse("example.com", 11, &host))
        assert(!usage_covers(message, &host, "GET", "/a/b") || usage_lists_host(message, &host));
}

static const struct {
    const ProtobufCMessageDescriptor *type;
    void (*use)(const void *message);
} KINDS[] = {
    {&berth__command__descriptor, use_command},
    {&berth__heartbeat__descriptor, use_heartbeat},
    {&berth__error__descriptor, use_error},
    {&berth__environment__descriptor, use_environment},
    {&berth__usage__descriptor, use_usage},
    {&berth__reply__descriptor},
    {&berth__event__descriptor},
    {&berth__assignment__descriptor},
    {&berth__report__descriptor},
    {&berth__node_plan__descriptor},
    {&berth__relay__descriptor},
    {&berth__transfer__descriptor},
    {&berth__transfer_reply__descriptor},
    {&berth__decisions__descriptor},
    {&berth__unwrap__descriptor},
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct input input = {data, size};
    /* Commands are what tenants send, so they get most of the turns. */
    uint8_t choice = input_byte(&input);
    size_t kind = choice < COUNT(KINDS) ? choice : 0;
    AUTO_PB ProtobufCMessage *message = wire_message(&input, KINDS[kind].type);
    if (!message)
        return 0;
    /* pb_copy() aborts on a message that does not read back. */
    AUTO_PB void *copy = pb_copy(message);
    AUTO_PB void *again = pb_copy(copy);
    assert(pb_equal(copy, again));
    if (KINDS[kind].use)
        KINDS[kind].use(message);
    return 0;
}
