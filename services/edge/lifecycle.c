#include "lifecycle.h"

#include "command.h"
#include "db/lease.h"
#include "e2b/script.h"
#include "manage.h"
#include "model/credential.h"
#include "model/policy.h"
#include "model/spec.h"
#include "model/template.h"
#include "network.h"
#include "pulls.h"
#include "sandboxes.h"
#include "json/template.h"

#define POLICY_FIELDS "idle_timeout idle_action auto_wake ttl ttl_action ttl_scope on_crash rolling_snapshots"

/* "0s" is never. So is null, where that cannot be meant as the default. */
static int64_t read_limit(const struct fields *fields, const char *key, bool null_is_never) {
    bool given = null_is_never ? json_object_get(fields->object, key) : field(fields, key);
    return given ? field_duration(fields, key) ?: NEVER : 0;
}

static int read_word(const struct fields *fields, const char *key, const char *words,
                     const ProtobufCEnumDescriptor *type) {
    (void)field_choice(fields, key, words);
    return MAX(pb_enum_value(type, field_text(fields, key, 64)), 0);
}

static Berth__Policy read_policy(const struct fields *fields, bool is_update) {
    struct fields rolling =
        fields_nested(fields, "rolling_snapshots", "disk_interval full_interval durable_interval");
    Berth__Policy policy = BERTH__POLICY__INIT;
    policy.idle_timeout_ms = read_limit(fields, "idle_timeout", is_update);
    policy.idle_action = read_word(fields, "idle_action", "suspend pause delete", &berth__fate__descriptor);
    if (field(fields, "auto_wake"))
        policy.auto_wake = field_bool(fields, "auto_wake", true) ? TOGGLE(ON) : TOGGLE(OFF);
    policy.ttl_ms = read_limit(fields, "ttl", is_update);
    policy.ttl_action = read_word(fields, "ttl_action", "delete suspend stop", &berth__fate__descriptor);
    policy.ttl_scope = read_word(fields, "ttl_scope", "life run", &berth__span__descriptor);
    policy.on_crash = read_word(fields, "on_crash", "reboot resume", &berth__recovery__descriptor);
    policy.disk_interval_ms = read_limit(&rolling, "disk_interval", is_update);
    policy.full_interval_ms = read_limit(&rolling, "full_interval", is_update);
    policy.durable_interval_ms = read_limit(&rolling, "durable_interval", is_update);
    return policy;
}

/* The caller frees the result. */
static struct bytes read_env(const struct call *call, const struct fields *fields) {
    AUTO(pairs_done) struct pairs variables = field_pairs(fields, "env");
    Berth__Environment env = field_environment(fields, variables);
    struct bytes sealed = {0};
    if (fields->err->code == 0)
        (void)command_seal_env(call, &env, &sealed, fields->err);
    return sealed;
}

/* It runs twice for a named template: a request is checked before anything is pulled for it. */
static void submit_create(struct call *call, struct pull *pull) {
    struct error err;
    struct fields fields =
        fields_open(call->body,
                    "template snapshot_id boot bare name env metadata resources runtime require_kvm "
                    "network_policy credentials queue_timeout lease pull registries start " POLICY_FIELDS,
                    &err);
    Berth__Resources resources = field_resources(&fields);
    Berth__Policy policy = read_policy(&fields, false);
    /* Only a preference, and a node has one VMM. */
    (void)field_choice(&fields, "runtime", "auto qemu firecracker fc");
    AUTO(pairs_done) struct pairs metadata = field_pairs(&fields, "metadata");
    AUTO_BYTES struct bytes env = read_env(call, &fields);
    struct fields network = fields_nested(&fields, "network_policy", NETWORK_POLICY_FIELDS);
    AUTO_PB Berth__NetworkPolicy *network_policy = read_network_policy(&network);
    AUTO(strings_done) struct strings credentials = {0};
    field_texts(&fields, "credentials", SANDBOX_CREDENTIALS_MAX, &credentials);
    Berth__CreateSandbox create = BERTH__CREATE_SANDBOX__INIT;
    create.credentials = credentials.items;
    create.n_credentials = credentials.count;
    create.template_ = field_text(&fields, "template", IMAGE_NAME_MAX);
    create.start = field_bool(&fields, "start", false);
    enum pull_policy pull_policy = field_choice(&fields, "pull", PULL_POLICIES);
    field_check_registries(&fields);
    create.snapshot_id = field_text(&fields, "snapshot_id", 63);
    create.name = field_text(&fields, "name", SANDBOX_NAME_MAX);
    create.require_kvm = field_bool(&fields, "require_kvm", false);
    create.boot = field_bool(&fields, "boot", false);
    create.queue_timeout_ms = field_duration(&fields, "queue_timeout");
    create.lease_ms = field_duration(&fields, "lease");
    create.bare = field_bool(&fields, "bare", false);
    if (create.boot && !*create.snapshot_id)
        field_refuse(&fields, "boot", "needs a snapshot_id");
    AUTO_FREE char *e2b = e2b_to_store(call);
    create.e2b_json = e2b;
    create.resources = &resources;
    create.policy = &policy;
    create.network_policy = network_policy;
    create.metadata = metadata.items;
    create.n_metadata = metadata.count;
    create.sealed_env = pb_bytes(env.data, env.size);
    create.image = pull ? pull->image : "";
    create.pull_id = pull && pull->in_progress ? pull->build_id.text : "";
    Berth__Command *command = COMMAND(CREATE, create, &create);
    if (!pull && *create.template_ && !streq(create.template_, DEFAULT_TEMPLATE) && err.code == 0 &&
        command_check(command, &err) == 0)
        pull_begin(call, create.template_, pull_policy, submit_create);
    else
        command_submit_checked(call, command, NULL, &err);
}

void serve_create(struct call *call) {
    submit_create(call, NULL);
}

static void tell_gateway(struct call *call) {
    manage_submit(call, MANAGE(RENAMED, renamed, call->sandbox_id.text), serve_get);
}

static void submit_update(struct call *call) {
    struct error err;
    struct fields fields = fields_open(call->body, "metadata resources credentials " POLICY_FIELDS, &err);
    Berth__Resources resources = field_resources(&fields);
    Berth__Policy policy = read_policy(&fields, true);
    AUTO(pairs_done) struct pairs metadata = field_pairs(&fields, "metadata");
    AUTO(strings_done) struct strings credentials = {0};
    field_texts(&fields, "credentials", SANDBOX_CREDENTIALS_MAX, &credentials);
    Berth__UpdateSandbox update = BERTH__UPDATE_SANDBOX__INIT;
    update.replace_credentials = json_object_get(call->body, "credentials") != NULL;
    update.credentials = credentials.items;
    update.n_credentials = credentials.count;
    update.sandbox_id = call->sandbox_id.text;
    AUTO_FREE char *e2b = e2b_to_store(call);
    update.e2b_json = e2b;
    update.resources = &resources;
    update.policy = &policy;
    update.replace_metadata = json_object_get(call->body, "metadata") != NULL;
    update.metadata = metadata.items;
    update.n_metadata = metadata.count;
    command_submit_checked(call, COMMAND(UPDATE, update, &update),
                           update.replace_credentials ? tell_gateway : serve_get, &err);
}

/* New names are not recorded while the gateway could not be told, or it would send requests without them. */
void serve_update(struct call *call) {
    if (json_object_get(call->body, "credentials"))
        manage_await(call, submit_update);
    else
        submit_update(call);
}

/* Straight in the database, since an operation and an event for each renewal would bury the sandbox's own. */
static int renew_lease(struct db *db, struct call *call, struct error *err) {
    (void)fields_open(call->body, "", err);
    if (err->code < 0)
        return err->code;
    db_exec(db, RENEW_LEASE, DB_TEXT(call->sandbox_id.text));
    AUTO_ROWS PGresult *rows =
        db_query(db, "SELECT lease_ms, micros(lease_until) AS lease_until FROM sandboxes WHERE id = $1",
                 DB_TEXT(call->sandbox_id.text));
    if (!row_int(FIRST_ROW(rows), "lease_ms"))
        return error_set(err, ERR_FAILED_PRECONDITION, "the sandbox was created without a lease");
    call->result = json_pack("{so}", "lease_expires_at", json_time(row_int(FIRST_ROW(rows), "lease_until")));
    return 0;
}

void serve_renew_lease(struct call *call) {
    call_db(call, renew_lease, call_answer_result);
}

void serve_delete(struct call *call) {
    Berth__DeleteSandbox action = BERTH__DELETE_SANDBOX__INIT;
    action.sandbox_id = call->sandbox_id.text;
    command_submit(call, COMMAND(DELETE, delete_, &action), NULL);
}

static void submit_bare(struct call *call, Berth__Command__ActionCase action) {
    struct error err;
    struct fields fields =
        fields_open(call->body, action == BERTH__COMMAND__ACTION_STOP ? "grace" : "", &err);
    Berth__SandboxRef sandbox = BERTH__SANDBOX_REF__INIT;
    sandbox.grace_ms = read_limit(&fields, "grace", false);
    sandbox.sandbox_id = call->sandbox_id.text;
    /* The three share their type, and their place in the union. */
    Berth__Command *command = COMMAND(PAUSE, pause, &sandbox);
    command->action_case = action;
    command_submit_checked(call, command, NULL, &err);
}

void serve_pause(struct call *call) {
    submit_bare(call, BERTH__COMMAND__ACTION_PAUSE);
}

void serve_suspend(struct call *call) {
    submit_bare(call, BERTH__COMMAND__ACTION_SUSPEND);
}

void serve_stop(struct call *call) {
    submit_bare(call, BERTH__COMMAND__ACTION_STOP);
}

void serve_wake(struct call *call) {
    struct error err;
    struct fields fields = fields_open(call->body, "queue_timeout", &err);
    Berth__WakeSandbox wake = BERTH__WAKE_SANDBOX__INIT;
    wake.queue_timeout_ms = field_duration(&fields, "queue_timeout");
    wake.sandbox_id = call->sandbox_id.text;
    command_submit_checked(call, COMMAND(WAKE, wake, &wake), NULL, &err);
}

void serve_snapshot(struct call *call) {
    struct error err;
    struct fields fields = fields_open(call->body, "kind label durable cache", &err);
    Berth__SnapshotSandbox snapshot = BERTH__SNAPSHOT_SANDBOX__INIT;
    snapshot.sandbox_id = call->sandbox_id.text;
    snapshot.kind = read_word(&fields, "kind", "full disk", &berth__kind__descriptor);
    snapshot.label = field_text(&fields, "label", LABEL_MAX);
    snapshot.cache = field_bool(&fields, "cache", false);
    snapshot.local = !field_bool(&fields, "durable", true);
    command_submit_checked(call, COMMAND(SNAPSHOT, snapshot, &snapshot), NULL, &err);
}

void serve_rollback(struct call *call) {
    struct error err;
    struct fields fields = fields_open(call->body, "snapshot_id boot", &err);
    field_require(&fields, "snapshot_id");
    Berth__RollbackSandbox rollback = BERTH__ROLLBACK_SANDBOX__INIT;
    rollback.sandbox_id = call->sandbox_id.text;
    rollback.snapshot_id = field_text(&fields, "snapshot_id", 63);
    rollback.boot = field_bool(&fields, "boot", false);
    command_submit_checked(call, COMMAND(ROLLBACK, rollback, &rollback), NULL, &err);
}

void serve_delete_snapshot(struct call *call) {
    Berth__DeleteSnapshot action = BERTH__DELETE_SNAPSHOT__INIT;
    struct id id = call->path_id;
    action.snapshot_id = id.text;
    command_submit(call, COMMAND(DELETE_SNAPSHOT, delete_snapshot, &action), NULL);
}

/* The caller frees the result. `item` may be NULL. */
static Berth__Child *read_child(const struct call *call, const struct fields *parent, const json_t *item,
                                size_t index) {
    struct fields fields = fields_item(parent, "children", item, index, "name env metadata");
    AUTO(pairs_done) struct pairs metadata = field_pairs(&fields, "metadata");
    AUTO_BYTES struct bytes env = read_env(call, &fields);
    Berth__Child child = BERTH__CHILD__INIT;
    child.name = field_text(&fields, "name", SANDBOX_NAME_MAX);
    child.metadata = metadata.items;
    child.n_metadata = metadata.count;
    child.sealed_env = pb_bytes(env.data, env.size);
    return pb_copy(&child.base);
}

void serve_fork(struct call *call) {
    struct error err;
    struct fields fields =
        fields_open(call->body, "count children ttl ttl_scope queue_timeout inherit_credentials", &err);
    const json_t *list = field(&fields, "children");
    if (list && (json_array_size(list) < 1 || json_array_size(list) > CHILDREN_MAX))
        field_refuse(&fields, "children", "must be a list of 1 to %d objects", CHILDREN_MAX);
    size_t count = field_int(&fields, "count", 1, CHILDREN_MAX, list ? (int64_t)json_array_size(list) : 1);
    if (list && count != json_array_size(list))
        field_refuse(&fields, "count", "differs from the number of children");

    Berth__Child *children[CHILDREN_MAX];
    Berth__ForkSandbox fork = BERTH__FORK_SANDBOX__INIT;
    fork.sandbox_id = call->sandbox_id.text;
    fork.ttl_ms = read_limit(&fields, "ttl", false);
    fork.ttl_scope = read_word(&fields, "ttl_scope", "life run", &berth__span__descriptor);
    fork.inherit_credentials = field_bool(&fields, "inherit_credentials", false);
    fork.queue_timeout_ms = field_duration(&fields, "queue_timeout");
    fork.children = children;
    for (; err.code == 0 && fork.n_children < count; fork.n_children++)
        children[fork.n_children] =
            read_child(call, &fields, json_array_get(list, fork.n_children), fork.n_children);
    command_submit_checked(call, COMMAND(FORK, fork, &fork), NULL, &err);
    while (fork.n_children)
        pb_free(children[--fork.n_children]);
}
