/* E2B's calls that make, change and end a sandbox. */
#include "base/clock.h"
#include "handlers.h"
#include "idempotency.h"
#include "model/spec.h"
#include "names.h"
#include "netconfig.h"
#include "settings.h"
#include "settings/settings.h"

enum {
    TIMEOUT_DEFAULT_S = 300,
    TIMEOUT_MAX_S = 3650 * 86400
};

/* A ttl of zero would be none. */
static int64_t read_timeout(const struct fields *fields) {
    return MAX(field_int(fields, "timeout", 0, TIMEOUT_MAX_S, TIMEOUT_DEFAULT_S), 1);
}

static json_t *ttl_json(int64_t seconds) {
    return json_sprintf("%jds", (intmax_t)seconds);
}

static json_t *read_size(const struct fields *fields) {
    return json_pack("{sO* sO*}", "vcpu", field(fields, "cpuCount"), "memory_mib", field(fields, "memoryMB"));
}

/*
 * For the failure of a call that needs room for a VM. E2B's clients wait and try again only on a 429 with
 * these words. A sandbox that is larger than every node or the whole quota keeps its refusal, and so does a
 * full store, since no wait would help.
 */
static int ask_to_wait_if_full(struct error *err) {
    if ((err->code != ERR_QUOTA_EXCEEDED && err->code != ERR_CAPACITY_UNAVAILABLE) ||
        skip_prefix(err->message, "resources.memory_mib") || strstr(err->message, "bytes stored"))
        return err->code;
    err->code = ERR_RATE_LIMITED;
    return error_wrap(err, "you have reached the maximum number of concurrent E2B sandboxes");
}

/* ---- Create ---- */

static json_t *read_ingress(const struct fields *network) {
    field_unsupported(network, "httpsPorts", "TLS to a sandbox's ports");
    if (!field_bool(network, "exposeLocalhostPorts", true) && network->err->code == 0)
        error_set(network->err, ERR_UNSUPPORTED,
                  "Berth does not support hiding ports on localhost (exposeLocalhostPorts)");
    const char *mask = field_text(network, "maskRequestHost", 256);
    json_t *settings =
        json_pack("{si s{sb ss*}}", "format", E2B_SETTINGS_FORMAT, "network", "allowPublicTraffic",
                  field_bool(network, "allowPublicTraffic", true), "maskRequestHost", *mask ? mask : NULL);
    AUTO_FREE char *host = e2b_masked_host(settings, 1);
    if (*mask && !host)
        field_refuse(network, "maskRequestHost", "must be HOST or HOST:PORT, with ${PORT} at most once");
    return settings;
}

static json_t *read_create(const struct fields *fields) {
    field_unsupported(fields, "volumeMounts", "volumes");
    field_unsupported(fields, "mcp", "the MCP gateway");
    field_unsupported(fields, "iam", "IAM");
    field_unsupported(fields, "pausedRetentionSeconds", "a limit on how long a paused sandbox is kept");
    struct fields resume = fields_nested(fields, "autoResume", "enabled");
    /* Every sandbox is secure. */
    (void)field_bool(fields, "secure", true);
    bool pauses = field_bool(fields, "autoPause", false),
         keeps_memory = field_bool(fields, "autoPauseMemory", true);
    return json_pack("{so ss ss sb ss so sO* sO*}", "ttl", ttl_json(read_timeout(fields)), "ttl_scope", "run",
                     "ttl_action",
                     !pauses        ? "delete"
                     : keeps_memory ? "suspend"
                                    : "stop",
                     "auto_wake", field_bool(&resume, "enabled", false), "idle_timeout", "0s", "resources",
                     read_size(fields), "metadata", field(fields, "metadata"), "env",
                     field(fields, "envVars"));
}

static int create_from(struct script *script, const char *key, const char *source, const json_t *body,
                       const struct netconfig *network, json_t **answer, struct error *err) {
    json_t *whole = json_deep_copy(body);
    (void)json_object_update_new(whole, json_pack("{ss sO sO}", key, source, "network_policy",
                                                  network->policy, "credentials", network->names));
    script->settings = network->settings;
    script->wait_s = setting_int("e2b.pull_wait_s");
    if (native(script, "POST", "/v1/sandboxes", whole, answer, err) < 0)
        return ask_to_wait_if_full(err);
    json_t *operation = json_object_get(*answer, "operation"), *ended = NULL;
    /* The SDKs give a create a minute. A call into the sandbox may take longer, and waits until it runs. */
    if (*json_member_text(operation, "pull_id"))
        return 0;
    if (!*json_member_text(operation, "completed_at")) {
        if (native(script, "GET", PATH("/v1/operations/%s", json_member_text(operation, "id")), NULL, &ended,
                   err) < 0)
            return err->code;
        (void)json_object_set_new(*answer, "operation", ended);
    }
    return operation_outcome(*answer, err) < 0 ? ask_to_wait_if_full(err) : 0;
}

/* A template of that name, or else a snapshot, or else an image. */
static int create(struct script *script, const char *name, const json_t *body,
                  const struct netconfig *network, json_t **answer, struct error *err) {
    struct source_name source = {0};
    struct id snapshot_id = {0};
    int r = skip_prefix(name, SNAPSHOT_ID_PREFIX)
                ? error_set(err, ERR_NOT_FOUND, "there is no snapshot \"%.100s\"", name)
                : source_resolve(script, name, &source, err);
    if ((r < 0 && r != ERR_NOT_FOUND) ||
        (!source.is_template && snapshot_resolve(script, name, &snapshot_id, err) < 0))
        return err->code;
    if (*snapshot_id.text)
        return create_from(script, "snapshot_id", snapshot_id.text, body, network, answer, err);
    return r ?: create_from(script, "template", source.text, body, network, answer, err);
}

/* Its caller never learns of it. */
static void discard(struct script *script, const char *sandbox_id) {
    if (*sandbox_id)
        (void)native(script, "DELETE", PATH("/v1/sandboxes/%s", sandbox_id), NULL, NULL, &(struct error){0});
}

int e2b_create(struct script *script, struct error *err) {
    struct call *call = script->call;
    struct fields fields = fields_open(
        call->body,
        "templateID timeout metadata envVars secure allow_internet_access autoPause autoPauseMemory autoResume "
        "network cpuCount memoryMB volumeMounts mcp iam pausedRetentionSeconds",
        err);
    struct fields asked =
        fields_nested(&fields, "network",
                      EGRESS_FIELDS " allowPublicTraffic maskRequestHost httpsPorts exposeLocalhostPorts");
    AUTO_JSON json_t *body = read_create(&fields);
    AUTO(netconfig_done) struct netconfig network = {.settings = read_ingress(&asked)};
    netconfig_read(&network, call, &fields, &asked);
    const char *name =
        field(&fields, "templateID") ? field_text(&fields, "templateID", IMAGE_NAME_MAX) : "base";
    if (err->code < 0)
        return err->code;
    AUTO_JSON json_t *answer = NULL;
    int r = create(script, name, body, &network, &answer, err);
    const char *id = json_member_text(answer, "sandbox_id");
    if ((r = r ?: netconfig_add_credentials(script, &network, id, err)) < 0) {
        discard(script, id);
        /* Or a retry would get that same sandbox. */
        if (*id && call->idempotency_key)
            (void)script_query(script, idempotency_forget, NULL, &(struct error){0});
        return r;
    }
    call->status = 201;
    call->result = e2b_sandbox_json(call, id, template_name_of(name).text, true);
    return 0;
}

/* ---- The rest ---- */

static const char *template_of(const json_t *sandbox) {
    return json_member_text(sandbox, *json_member_text(sandbox, "snapshot_id") ? "snapshot_id" : "template");
}

static bool is_asleep(const struct script *script) {
    return lifecycle_sleeps(script->call->sandbox.state) || script->call->sandbox.state == STATE(FAILED);
}

/* It sleeps only because Berth was shut down or lost its node, so its client never paused it. */
static bool timeout_runs(struct script *script) {
    AUTO_JSON json_t *sandbox = NULL;
    (void)native(script, "GET", SANDBOX_PATH(script, ""), NULL, &sandbox, &(struct error){0});
    return streq(json_member_text(sandbox, "ttl_scope"), "run") && *json_member_text(sandbox, "expires_at");
}

/* `scope` may be NULL. */
static int set_ttl(struct script *script, int64_t seconds, const char *scope, struct error *err) {
    return native(script, "PATCH", SANDBOX_PATH(script, ""),
                  json_pack("{so ss*}", "ttl", ttl_json(seconds), "ttl_scope", scope), NULL, err);
}

/* 1 if it had to be woken. It may begin to fall asleep at any time, so it is looked at afterwards. */
static int make_running(struct script *script, json_t **sandbox, struct error *err) {
    bool wakes = is_asleep(script), runs = script->call->sandbox.state == STATE(RUNNING);
    for (int tries = 0; tries < 3; tries++) {
        if (!runs && native_operate(script, "POST", SANDBOX_PATH(script, ":wake"), NULL, NULL, err) < 0)
            return ask_to_wait_if_full(err);
        if (native(script, "GET", SANDBOX_PATH(script, ""), NULL, sandbox, err) < 0)
            return err->code;
        if ((runs = streq(json_member_text(*sandbox, "state"), "running")))
            return wakes;
        wakes = true;
    }
    return error_set(err, ERR_SERVICE_UNAVAILABLE, "the sandbox is %s", json_member_text(*sandbox, "state"));
}

int e2b_connect(struct script *script, struct error *err) {
    struct call *call = script->call;
    struct fields fields = fields_open(call->body, "timeout memory cpuCount memoryMB", err);
    int64_t timeout_s = read_timeout(&fields), expires_at = 0;
    bool boots = !field_bool(&fields, "memory", true) && is_asleep(script);
    AUTO_JSON json_t *resize = json_pack("{so}", "resources", read_size(&fields));
    AUTO_JSON json_t *sandbox = NULL;
    if (err->code < 0 ||
        (boots && native_operate(script, "POST", SANDBOX_PATH(script, ":stop"),
                                 json_pack("{ss}", "grace", "0s"), NULL, err) < 0) ||
        (json_object_size(json_object_get(resize, "resources")) &&
         native(script, "PATCH", SANDBOX_PATH(script, ""), json_incref(resize), NULL, err) < 0))
        return err->code;
    bool run_goes_on = is_asleep(script) && timeout_runs(script);
    int woken = make_running(script, &sandbox, err);
    if (woken < 0)
        return woken;
    /* One that has no ttl keeps it so, and only a wake may shorten a run's. */
    bool is_new_run = woken && !run_goes_on && streq(json_member_text(sandbox, "ttl_scope"), "run");
    if (clock_parse(json_member_text(sandbox, "expires_at"), &expires_at) &&
        (is_new_run || expires_at < clock_now() + timeout_s * 1000000) &&
        set_ttl(script, timeout_s, NULL, err) < 0)
        return err->code;
    call->status = woken ? 201 : 200;
    call->result = e2b_sandbox_json(call, call->sandbox_id.text, template_of(sandbox), true);
    return 0;
}

int e2b_kill(struct script *script, struct error *err) {
    return native_operate(script, "DELETE", SANDBOX_PATH(script, ""), NULL, NULL, err);
}

int e2b_pause(struct script *script, struct error *err) {
    struct fields fields = fields_open(script->call->body, "memory requireHealthyGuest", err);
    bool keeps_memory = field_bool(&fields, "memory", true),
         checks = field_bool(&fields, "requireHealthyGuest", false);
    Berth__State state = script->call->sandbox.state;
    if (err->code < 0)
        return err->code;
    bool is_away = state == STATE(SUSPENDED) || state == STATE(STOPPED);
    if (is_away && !timeout_runs(script))
        return error_set(err, ERR_CONFLICT, "the sandbox is paused already");
    keeps_memory &= state != STATE(STOPPED);
    int r = checks && !is_away ? native(script, "GET", SANDBOX_PATH(script, "/stats"), NULL, NULL, err) : 0;
    r = r
            ?: native_operate(script, "POST",
                              keeps_memory ? SANDBOX_PATH(script, ":suspend") : SANDBOX_PATH(script, ":stop"),
                              NULL, NULL, err);
    /* Clients take any 409 for the answer above. */
    return r == ERR_FAILED_PRECONDITION || r == ERR_CONFLICT ? (err->code = ERR_INVALID_REQUEST) : r;
}

int e2b_set_timeout(struct script *script, struct error *err) {
    struct fields fields = fields_open(script->call->body, "timeout", err);
    field_require(&fields, "timeout");
    int64_t timeout_s = read_timeout(&fields);
    if (err->code == 0 && is_asleep(script) && !timeout_runs(script))
        error_set(err, ERR_NOT_FOUND, "the sandbox is paused; connect to it, with a timeout");
    return err->code ?: set_ttl(script, timeout_s, "run", err);
}

int e2b_fork(struct script *script, struct error *err) {
    struct call *call = script->call;
    struct fields fields = fields_open(call->body, "timeout count", err);
    AUTO_JSON json_t *body =
        json_pack("{sI so ss sb}", "count", (json_int_t)field_int(&fields, "count", 1, CHILDREN_MAX, 1),
                  "ttl", ttl_json(read_timeout(&fields)), "ttl_scope", "run", "inherit_credentials", true);
    AUTO_JSON json_t *parent = NULL;
    AUTO_JSON json_t *answer = NULL;
    if (err->code < 0 || native(script, "GET", SANDBOX_PATH(script, ""), NULL, &parent, err) < 0 ||
        native_operate(script, "POST", SANDBOX_PATH(script, ":fork"), TAKE(body), &answer, err) < 0)
        return ask_to_wait_if_full(err);
    call->status = 201;
    call->result = json_array();
    size_t index;
    const json_t *item;
    json_array_foreach (json_object_get(operation_result(answer), "sandbox_ids"), index, item)
        (void)json_array_append_new(call->result,
                                    json_pack("{so}", "sandbox",
                                              e2b_sandbox_json(call, json_string_value(item),
                                                               json_member_text(parent, "template"), true)));
    json_array_foreach (json_object_get(operation_result(answer), "errors"), index, item) {
        struct error cause;
        error_of_code(&cause, json_member_text(item, "code"), json_member_text(item, "message"));
        (void)ask_to_wait_if_full(&cause);
        (void)json_array_append_new(call->result,
                                    json_pack("{s{si so}}", "error", "code", error_status(&cause), "message",
                                              json_text(cause.message)));
        discard(script, json_member_text(item, "sandbox_id"));
    }
    return 0;
}
