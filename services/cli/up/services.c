#include "services.h"

#include <signal.h>

#include "edge_ca.h"
#include "nats.h"
#include "postgres.h"
#include "settings/settings.h"
#include "storage.h"

/* Settings that only these services are to see. */
static struct {
    const char *key;
    enum stack_user user;
    char *value;
} secrets[] = {{"volume.s3_secret_key", USER_VOLUME},
               {"gateway.upstream_proxy", USER_GATEWAY},
               {"gateway.upstream_proxy", USER_EDGE},
               {"credential.vault_token", USER_CREDENTIAL},
               {"credential.aws_secret_key", USER_CREDENTIAL}};

/* Settings that name a file which any service may read. */
#define PUBLIC_FILES                                                                                         \
    "gateway.policy_file gateway.upstream_ca credential.vault_ca volume.s3_ca bus.ca edge.tls_cert"

bool services_setting_is_secret(const char *key) {
    for (size_t i = 0; i < COUNT(secrets); i++)
        if (streq(secrets[i].key, key))
            return true;
    return false;
}

bool services_setting_is_file(const char *key) {
    return words_have(PUBLIC_FILES " edge.tls_key edge.domain_ca volume.s3_role_token_file", key);
}

static void withhold_secrets(void) {
    for (size_t i = 0; i < COUNT(secrets); i++)
        secrets[i].value = xstrdup(setting_text(secrets[i].key));
    for (size_t i = 0; i < COUNT(secrets); i++)
        setting_unset(secrets[i].key);
}

static void grant_secrets(struct launch *launch, enum stack_user user) {
    for (size_t i = 0; i < COUNT(secrets); i++)
        if (secrets[i].user == user)
            launch_add_setting(launch, secrets[i].key, secrets[i].value);
}

/* A stack that was started with another store would take its snapshots for lost. */
static int choose_store(struct stack *stack, struct error *err) {
    const char *given = setting_given("volume.store") ? setting_text("volume.store") : "";
    if (*given && (!skip_prefix(given, "s3://") || strlen(given) >= sizeof stack->store))
        return error_set(err, -EINVAL,
                         "with `berth up`, volume.store must be s3://BUCKET/PREFIX, or left out");
    bool has_run = access(IN_STACK(stack, "stored"), F_OK) == 0;
    if (has_run && !streq(given, stack->store))
        return error_set(err, -EINVAL, "this stack's snapshots are in %s; %s",
                         *stack->store ? stack->store : "its own directory",
                         *stack->store ? "give the same volume.store, with its S3 settings"
                                       : "leave volume.store out");
    FORMAT(stack->store, "%s", given);
    if (!*given && settings_set("volume.store", IN_STACK(stack, "objects"), err) < 0)
        return err->code;
    return has_run ? 0 : stack_save(stack, err);
}

static int grant_master_key(struct launch *launch, struct error *err) {
    struct path file = path_of("%s/run/master.key", launch->stack->dir.text);
    launch_add_setting(launch, "credential.master_key_file", file.text);
    return stack_own_file(file.text, sha256_to_hex(stack_derive(launch->stack, "master key", "1")).text,
                          launch->uid, err);
}

/* The user's file may be closed to the services, or named from this working directory. */
static int share_file(const struct stack *stack, const char *key, uid_t only_reader, struct error *err) {
    AUTO(bytes_wipe) struct bytes content = {0};
    struct path copy = path_of("%s/run/%s", stack->dir.text, key);
    if (!*setting_text(key))
        return 0;
    if (setting_read_file(key, &content, err) < 0)
        return err->code;
    int r = only_reader ? stack_own_file(copy.text, (const char *)content.data, only_reader, err)
                        : file_replace(copy.text, content.data, content.size, 0644, false, err);
    return r < 0 ? error_wrap(err, "%s", key) : settings_set(key, copy.text, err);
}

int services_configure(struct stack *stack, struct error *err) {
    char node_uid[24], jail_uid[24];
    FORMAT(node_uid, "%u", stack_uid(stack, USER_NODE));
    FORMAT(jail_uid, "%u", stack_uid(stack, USER_FIRST_JAIL));
    struct path pool = path_of("%s/pool", stack->dir.text), kernel = path_of("%s/kernel", stack->dir.text),
                socket = path_of("%s/run/priv.sock", stack->dir.text),
                builds = path_of("%s/builds", stack->dir.text),
                gateway = path_of("%s/run/gateway/socket", stack->dir.text);
    /* Those without a value differ from service to service. */
    const char *const managed[][2] = {
        {"build.dir", builds.text},
        {"node.pool_dir", pool.text},
        {"node.kernel_dir", kernel.text},
        {"gateway.socket", gateway.text},
        {"priv.socket", socket.text},
        {"priv.cgroup", stack->id.text},
        {"priv.node_uid", node_uid},
        {"priv.jail_uid_base", jail_uid},
        {"bus.url"},
        {"bus.creds"},
        {"database.url"},
        {"credential.master_key_file"},
    };
    for (size_t i = 0; i < COUNT(managed); i++) {
        if (setting_given(managed[i][0]) && !(stack->joined && streq(managed[i][0], "bus.url")))
            return error_set(err, -EINVAL, "`berth up` chooses %s itself; remove that setting",
                             managed[i][0]);
        if (managed[i][1] && settings_set(managed[i][0], managed[i][1], err) < 0)
            return err->code;
    }
    withhold_secrets();
    if (stack_own_directory(IN_STACK(stack, "run/gateway"), stack_uid(stack, USER_GATEWAY), 0711, err) < 0 ||
        stack_own_directory(builds.text, stack_uid(stack, USER_EDGE), 0700, err) < 0 ||
        share_file(stack, "edge.tls_key", stack_uid(stack, USER_EDGE), err) < 0 ||
        edge_ca_choose(stack, err) < 0 ||
        share_file(stack, "edge.domain_ca", stack_uid(stack, USER_EDGE), err) < 0)
        return err->code;
    AUTO(strings_done) struct strings files = {0};
    strings_add_words(&files, PUBLIC_FILES);
    for (size_t i = 0; i < files.count; i++)
        if (share_file(stack, files.items[i], 0, err) < 0)
            return err->code;
    return choose_store(stack, err);
}

int services_describe(struct stack *stack, struct child children[SERVICE_COUNT], size_t *count,
                      struct error *err) {
    static const struct {
        const char *name;
        enum stack_user user;
        bool uses_database;
    } OURS[] = {{"edge", USER_EDGE, true},
                {"scheduler", USER_SCHEDULER, true},
                {"credential", USER_CREDENTIAL, true},
                {"node", USER_NODE},
                {"volume", USER_VOLUME},
                {"gateway", USER_GATEWAY},
                {"priv"}};

    _Static_assert(COUNT(OURS) + 2 == SERVICE_COUNT, "every child has a place");
    struct child *next = children, *nats = &children[COUNT(OURS)], *postgres = nats + 1;
    *nats = (struct child){.name = "nats", .stage = STAGE_STORES, .is_ready = nats_is_ready};
    *postgres = (struct child){
        .name = "postgres", .stage = STAGE_STORES, .is_ready = postgres_is_ready, .stop_signal = SIGINT};
    if (!stack->joined &&
        (nats_prepare(stack, &nats->launch, err) < 0 || postgres_prepare(stack, &postgres->launch, err) < 0))
        return err->code;

    for (size_t i = 0; i < COUNT(OURS); i++) {
        bool is_root = !OURS[i].user;
        if (stack->joined && OURS[i].uses_database)
            continue;
        *next =
            (struct child){.name = OURS[i].name,
                           .stage = is_root ? STAGE_STORES : STAGE_SERVICES,
                           .launch = {.stack = stack, .uid = is_root ? 0 : stack_uid(stack, OURS[i].user)}};
        struct launch *launch = &next++->launch;
        launch_berth_program(launch, OURS[i].name);
        if (OURS[i].uses_database)
            postgres_grant(launch, OURS[i].name);
        if (OURS[i].user == USER_EDGE)
            launch_add_setting(launch, "edge.bootstrap_key", stack->api_key.text);
        grant_secrets(launch, OURS[i].user);
        if (OURS[i].user == USER_CREDENTIAL && grant_master_key(launch, err) < 0)
            return err->code;
        if (!is_root && nats_grant(launch, OURS[i].name, !OURS[i].uses_database, err) < 0)
            return err->code;
    }
    *count = stack->joined ? (size_t)(next - children) : SERVICE_COUNT;
    return 0;
}

static int run_scheduler_verb(const struct stack *stack, const char *words, struct error *err) {
    AUTO(launch_done) struct launch verb = {.stack = stack, .uid = stack_uid(stack, USER_SCHEDULER)};
    launch_berth_program(&verb, "scheduler");
    postgres_grant(&verb, "scheduler");
    strings_add_words(&verb.argv, words);
    return launch_run(&verb, err);
}

static int copy_templates_to_s3(const struct stack *stack, struct error *err) {
    AUTO(launch_done) struct launch import = {.stack = stack, .uid = stack_uid(stack, USER_VOLUME)};
    launch_berth_program(&import, "volume");
    grant_secrets(&import, USER_VOLUME);
    strings_add(&import.argv, "import");
    strings_add(&import.argv, "%s", IN_STACK(stack, "objects"));
    return launch_run(&import, err);
}

int services_set_up_stores(const struct stack *stack, struct error *err) {
    AUTO_BYTES struct bytes releases = {0};
    if ((!stack->joined && postgres_set_up(stack, err) < 0) || storage_import(stack, &releases, err) < 0 ||
        (*stack->store && copy_templates_to_s3(stack, err) < 0) ||
        file_replace(IN_STACK(stack, "stored"), "", 0, 0600, false, err) < 0)
        return err->code;
    for (char *rest = (char *)releases.data, *line; (line = strsep(&rest, "\n"));)
        if (*line && !stack->joined && run_scheduler_verb(stack, PATH("add-template %s", line), err) < 0)
            return err->code;
    return 0;
}

int services_vacate(const struct stack *stack, struct error *err) {
    AUTO_JSON json_t *status = stack_status(stack);
    return run_scheduler_verb(stack, PATH("vacate %s", json_member_text(status, "node_id")), err);
}

int services_put_away(const struct stack *stack, struct error *err) {
    AUTO(launch_done) struct launch sweep = {.stack = stack};
    launch_berth_program(&sweep, "priv");
    strings_add(&sweep.argv, "--set=priv.cgroup=%s", stack->id.text);
    strings_add(&sweep.argv, "sweep");
    return dir_make(IN_STACK(stack, "run"), 0755, err) ?: launch_run(&sweep, err) ?: storage_close(stack, err);
}
