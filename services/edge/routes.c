#include "routes.h"

#include "attach.h"
#include "audit.h"
#include "build_record.h"
#include "build_run.h"
#include "builds.h"
#include "command.h"
#include "console.h"
#include "credentials.h"
#include "e2b/front.h"
#include "encryption_key.h"
#include "exec.h"
#include "files.h"
#include "history.h"
#include "keys.h"
#include "lifecycle.h"
#include "meta.h"
#include "model/credential.h"
#include "model/spec.h"
#include "mutations.h"
#include "network.h"
#include "nodes.h"
#include "ports.h"
#include "process_json.h"
#include "processes.h"
#include "proxy.h"
#include "pulls.h"
#include "sandboxes.h"
#include "session.h"
#include "snapshots.h"
#include "stats.h"
#include "store_check.h"
#include "templates.h"
#include "tenants.h"
#include "tunnel.h"

#define S "/v1/sandboxes/{sandbox}"

static const struct route ROUTES[] = {
    {"GET", "/", serve_console, ROUTE_PUBLIC},
    {"GET", "/healthz", serve_health, ROUTE_PUBLIC},
    {"GET", "/readyz", serve_readiness, ROUTE_PUBLIC},
    {"GET", "/openapi.json", serve_openapi, ROUTE_PUBLIC},
    {"GET", "/console*", serve_console, ROUTE_PUBLIC},

    {"POST", "/v1/sandboxes", serve_create, 0},
    {"GET", "/v1/sandboxes", serve_list, 0},
    {"GET", S, serve_get, 0},
    {"PATCH", S, serve_update, 0},
    {"DELETE", S, serve_delete, 0},
    {"POST", S ":pause", serve_pause, 0},
    {"POST", S ":suspend", serve_suspend, 0},
    {"POST", S ":stop", serve_stop, 0},
    {"POST", S ":wake", serve_wake, 0},
    {"PUT", S "/lease", serve_renew_lease, ROUTE_UNDELETED},
    {"POST", S ":fork", serve_fork, 0},
    {"POST", S ":snapshot", serve_snapshot, 0},
    {"POST", S ":rollback", serve_rollback, 0},
    {"GET", S "/snapshots", serve_list_snapshots, 0},
    {"GET", "/v1/snapshots", serve_list_snapshots, 0},
    {"GET", "/v1/snapshots/{snapshot}", serve_get_snapshot, 0},
    {"DELETE", "/v1/snapshots/{snapshot}", serve_delete_snapshot, 0},
    {"GET", "/v1/events", serve_events, 0},
    {"GET", S "/events", serve_events, 0},
    {"GET", "/v1/operations/{operation}", serve_operation, 0},

    {"GET", "/v1/templates", serve_list_templates, 0},
    {"POST", "/v1/templates", serve_put_template, 0},
    {"GET", "/v1/templates/{template}", serve_get_template, 0},
    {"DELETE", "/v1/templates/{template}", serve_delete_template, 0},
    {"POST", "/v1/templates:build", serve_build, ROUTE_RAW_BODY},
    {"POST", "/v1/templates:prune", serve_prune_builds, 0},
    {"GET", "/v1/images", serve_list_images, 0},
    {"POST", "/v1/images:pull", serve_pull, ROUTE_SECRET},
    {"GET", "/v1/builds", serve_list_builds, 0},
    {"GET", "/v1/builds/{build}", serve_get_build, 0},
    {"GET", "/v1/builds/{build}/logs", serve_build_logs, 0},
    {"POST", "/v1/builds/{build}:cancel", serve_cancel_build, 0},
    {"GET", "/v1/pools", serve_list_pools, 0},
    {"PUT", "/v1/pools", serve_set_pool, 0},

    {"POST", "/v1/credentials", serve_create_credential, ROUTE_SECRET},
    {"GET", "/v1/credentials", serve_list_credentials, 0},
    {"GET", "/v1/credentials/{credential}", serve_get_credential, 0},
    {"PUT", "/v1/credentials/{credential}", serve_update_credential, ROUTE_SECRET},
    {"DELETE", "/v1/credentials/{credential}", serve_delete_credential, 0},
    {"GET", "/v1/audit", serve_audit, 0},
    {"GET", "/v1/encryption-key", serve_get_encryption_key, 0},
    {"PUT", "/v1/encryption-key", serve_set_encryption_key, ROUTE_ADMIN},
    {"DELETE", "/v1/encryption-key", serve_delete_encryption_key, ROUTE_ADMIN},
    {"POST", "/v1/encryption-key:rotate", serve_rotate_encryption_key, ROUTE_ADMIN},

    {"POST", "/v1/organizations", serve_create_organization, ROUTE_OPERATOR},
    {"GET", "/v1/organizations", serve_list_organizations, 0},
    {"GET", "/v1/organizations/{organization}", serve_get_organization, 0},
    {"PATCH", "/v1/organizations/{organization}", serve_update_organization, ROUTE_OPERATOR},
    {"POST", "/v1/projects", serve_create_project, ROUTE_ADMIN},
    {"GET", "/v1/projects", serve_list_projects, 0},
    {"POST", "/v1/keys", serve_create_key, ROUTE_ADMIN},
    {"GET", "/v1/keys", serve_list_keys, ROUTE_ADMIN},
    {"DELETE", "/v1/keys/{key}", serve_revoke_key, ROUTE_ADMIN},
    {"GET", "/v1/audit-log", serve_mutations, ROUTE_ADMIN},

    {"GET", "/v1/nodes", serve_list_nodes, ROUTE_OPERATOR},
    {"GET", "/v1/nodes/{node}", serve_get_node, ROUTE_OPERATOR},
    {"DELETE", "/v1/nodes/{node}", serve_remove_node, ROUTE_OPERATOR},
    {"POST", "/v1/nodes/{node}:cordon", serve_cordon, ROUTE_OPERATOR},
    {"POST", "/v1/nodes/{node}:uncordon", serve_uncordon, ROUTE_OPERATOR},
    {"POST", "/v1/nodes/{node}:drain", serve_drain, ROUTE_OPERATOR},
    {"POST", "/v1/store/check", serve_start_store_check, ROUTE_OPERATOR},
    {"GET", "/v1/store/check", serve_get_store_check, ROUTE_OPERATOR},

    {"POST", S ":exec", serve_exec, ROUTE_GUEST | ROUTE_LARGE_BODY},
    {"POST", S "/commands", serve_start, ROUTE_GUEST},
    {"GET", "/v1/sessions/{process}/events", serve_session_events, ROUTE_GUEST | ROUTE_TOKEN},
    {"GET", S "/processes", serve_list_processes, ROUTE_GUEST},
    {"GET", S "/processes/{process}", serve_get_process, ROUTE_GUEST},
    {"POST", S "/processes/{process}:kill", serve_kill, ROUTE_GUEST},
    {"POST", S "/processes/{process}:signal", serve_signal, ROUTE_GUEST},
    {"POST", S "/processes/{process}:input", serve_input, ROUTE_GUEST | ROUTE_LARGE_BODY},
    {"POST", S "/processes/{process}:resize", serve_resize, ROUTE_GUEST},
    {"GET", "/v1/sessions/{process}/attach", serve_attach,
     ROUTE_GUEST | ROUTE_TOKEN | ROUTE_LATE_TOKEN | ROUTE_WRITES},
    {"GET", S "/stats", serve_stats, ROUTE_GUEST | ROUTE_PASSIVE},

    {"GET", S "/files", serve_read_file, ROUTE_GUEST},
    {"PUT", S "/files", serve_write_file, ROUTE_GUEST | ROUTE_RAW_BODY},
    {"GET", S "/archive", serve_read_archive, ROUTE_GUEST},
    {"PUT", S "/archive", serve_write_archive, ROUTE_GUEST | ROUTE_RAW_BODY},
    {"GET", S "/layer", serve_read_layer, ROUTE_GUEST},
    {"PUT", S "/layer", serve_write_layer, ROUTE_GUEST | ROUTE_RAW_BODY},
    {"POST", S "/files:stat", serve_stat, ROUTE_GUEST | ROUTE_READS},
    {"POST", S "/files:list", serve_list_files, ROUTE_GUEST | ROUTE_READS},
    {"POST", S "/files:mkdir", serve_mkdir, ROUTE_GUEST},
    {"POST", S "/files:remove", serve_remove, ROUTE_GUEST},
    {"POST", S "/files:rename", serve_rename, ROUTE_GUEST},
    {"GET", S "/files:watch", serve_watch, ROUTE_GUEST},

    {"GET", S "/network-policy", serve_get_network_policy, ROUTE_UNDELETED},
    {"PUT", S "/network-policy", serve_set_network_policy, ROUTE_UNDELETED},
    {"GET", S "/egress-log", serve_egress_log, 0},

    {"GET", S "/ports", serve_list_ports, 0},
    {"POST", S "/ports/{port}:open", serve_open_port, ROUTE_UNDELETED},
    {"POST", S "/ports/{port}:close", serve_close_port, 0},
    {"POST", S "/ports/{port}:token", serve_port_token, ROUTE_UNDELETED},
    {"POST", S "/ports/{port}:connect", serve_connect,
     ROUTE_GUEST | ROUTE_TOKEN | ROUTE_READS | ROUTE_WRITES},
    /* Last, for route_of_ports(). */
    {"*", S "/ports/{port}*", serve_proxy, ROUTE_GUEST | ROUTE_TOKEN | ROUTE_RAW_BODY | ROUTE_PORT},
};

/* What a path may name beside a sandbox, a process and a port; at most one. */
static const struct thing {
    const char *name, *prefix;
} THINGS[] = {{"operation", "op_"},
              {"snapshot", "snap_"},
              {"credential", CREDENTIAL_ID_PREFIX},
              {"build", BUILD_ID_PREFIX},
              {"organization", "org_"},
              {"key", "key_"},
              {"node"}};

struct captures {
    struct id sandbox, process, port, other;
    const struct thing *thing;
    const char *rest;
};

static bool match(const char *pattern, const char *path, struct captures *out) {
    *out = (struct captures){0};
    while (*pattern && *pattern != '*') {
        if (*pattern != '{') {
            if (*pattern++ != *path++)
                return false;
            continue;
        }
        if (streq(pattern, "{template}")) {
            out->rest = path;
            return *path && !strchr(path, '/');
        }
        struct id *id = skip_prefix(pattern, "{sandbox}")   ? &out->sandbox
                        : skip_prefix(pattern, "{process}") ? &out->process
                        : skip_prefix(pattern, "{port}")    ? &out->port
                                                            : &out->other;
        for (size_t i = 0; i < COUNT(THINGS); i++)
            out->thing = skip_prefix(pattern + 1, THINGS[i].name) ? &THINGS[i] : out->thing;
        size_t length = strcspn(path, "/:");
        if (length == 0)
            return false;
        FORMAT(id->text, "%.*s", (int)length, path);
        path += length;
        pattern = strchr(pattern, '}') + 1;
    }
    out->rest = path;
    return !*path || (*pattern == '*' && *path == '/');
}

static int take_ids(struct call *call, const struct captures *found, struct error *err) {
    call->sandbox_id = found->sandbox;
    call->process_id = found->process;
    call->path_id = found->other;
    call->path_rest = found->rest;
    if (*found->sandbox.text && !id_valid(found->sandbox.text, "sbx_"))
        return error_set(err, ERR_NOT_FOUND, "there is no sandbox with the id \"%s\"", found->sandbox.text);
    const struct thing *thing = found->thing;
    if (thing &&
        !(thing->prefix ? id_valid(found->other.text, thing->prefix) : node_id_valid(found->other.text)))
        return error_set(err, ERR_NOT_FOUND, "there is no %s with the id \"%s\"", thing->name,
                         found->other.text);
    int64_t port = 0;
    if (*found->port.text && !text_to_int(found->port.text, 1, 65535, &port))
        return error_set(err, ERR_INVALID_REQUEST, "the port must be from 1 to 65535, not \"%s\"",
                         found->port.text);
    call->port = (int)port;
    if (!*found->process.text)
        return 0;

    const char *tail = skip_prefix(found->process.text, "proc_") ?: "";
    FORMAT(call->sandbox_id.text, "sbx_%.*s", ID_CHARS, tail);
    if (!text_is(tail, LOWER DIGITS, ID_CHARS + GUEST_ID_CHARS, sizeof(struct id)) ||
        !text_is(tail + ID_CHARS + GUEST_ID_CHARS, DIGITS, 0, 18) ||
        (*found->sandbox.text && !streq(found->sandbox.text, call->sandbox_id.text)))
        return error_set(err, ERR_NOT_FOUND, "there is no process with the id \"%s\"", found->process.text);
    call->guest_id = process_guest_id(&found->process);
    return 0;
}

const struct route *route_of_ports(void) {
    return &ROUTES[COUNT(ROUTES) - 1];
}

int route_find(struct call *call, struct error *err) {
    const struct http_request *http = call->http;
    call->by_host = port_host_parse(http_header(http, "Host") ?: "", &call->sandbox_id, &call->port);
    int r = e2b_route_find(call, err);
    if (r != 0)
        return MIN(r, 0);
    if (call->by_host) {
        call->route = route_of_ports();
        call->path_rest = http->path;
        return 0;
    }
    char allowed[64] = "";
    for (const struct route *route = ROUTES; route < ROUTES + COUNT(ROUTES); route++) {
        struct captures found;
        if (!match(route->pattern, http->path, &found))
            continue;
        if (streq(route->method, "*") || streq(route->method, http->method) ||
            (streq(route->method, "GET") && streq(http->method, "HEAD"))) {
            call->route = route;
            return take_ids(call, &found, err);
        }
        size_t used = strlen(allowed);
        text_format(allowed + used, sizeof allowed - used, "%s%s", used ? ", " : "", route->method);
    }
    if (!*allowed)
        return error_set(err, ERR_NOT_FOUND, "there is no route %.200s", http->path);
    http_add_header(call->http, "Allow", "%s", allowed);
    return error_set(err, -EOPNOTSUPP, "%.200s takes %s, not %s", http->path, allowed, http->method);
}
