#include "front.h"

#include "handlers.h"
#include "routes.h"
#include "rpc.h"

enum {
    ENVD_PORT = 49983
};

/* A "*" is one part of the path, and a final "**" any rest. After "/sandboxes/" it is a sandbox's id. */
struct e2b_route {
    struct route route;
    /* For the handlers below. */
    script_fn *script;
    const char *feature;
};

static void run_script(struct call *call) {
    script_run(call, ((const struct e2b_route *)call->route)->script);
}

static void refuse(struct call *call) {
    call_failf(call, ERR_UNSUPPORTED, "Berth does not support %s",
               ((const struct e2b_route *)call->route)->feature);
}

#define SCRIPT(method, pattern, script, flags) {{method, pattern, run_script, flags}, script}
#define UNSUPPORTED(pattern, feature) {{"*", pattern, refuse, ROUTE_PUBLIC}, NULL, feature}
#define S "/sandboxes/*"

static const struct e2b_route CONTROL[] = {
    SCRIPT("POST", "/sandboxes", e2b_create, ROUTE_SECRET),
    SCRIPT("POST", "/v2/sandboxes", e2b_create, ROUTE_SECRET),
    {{"GET", "/sandboxes", e2b_list}},
    {{"GET", "/v2/sandboxes", e2b_list}},
    UNSUPPORTED("/sandboxes/metrics", "the metrics of many sandboxes in one call"),
    {{"GET", S, e2b_get, ROUTE_UNDELETED}},
    SCRIPT("DELETE", S, e2b_kill, ROUTE_UNDELETED),
    SCRIPT("POST", S "/connect", e2b_connect, ROUTE_UNDELETED),
    SCRIPT("POST", "/v2" S "/connect", e2b_connect, ROUTE_UNDELETED),
    SCRIPT("POST", S "/pause", e2b_pause, ROUTE_UNDELETED),
    SCRIPT("POST", S "/timeout", e2b_set_timeout, ROUTE_UNDELETED),
    SCRIPT("POST", S "/fork", e2b_fork, ROUTE_UNDELETED),
    SCRIPT("POST", S "/snapshots", e2b_snapshot, ROUTE_UNDELETED),
    SCRIPT("PUT", S "/network", e2b_set_network, ROUTE_UNDELETED | ROUTE_SECRET),
    {{"GET", S "/metrics", e2b_metrics, ROUTE_UNDELETED | ROUTE_PASSIVE}},
    {{"GET", S "/logs", e2b_logs}},
    {{"GET", "/v2" S "/logs", e2b_logs}},
    {{"GET", "/snapshots", e2b_list_snapshots}},

    {{"GET", "/templates", e2b_list_templates}},
    {{"GET", "/v2/templates", e2b_list_templates}},
    {{"GET", "/v2/templates/**", e2b_get_template}},
    SCRIPT("GET", "/templates/aliases/**", e2b_find_alias, 0),
    SCRIPT("POST", "/templates/tags", e2b_assign_tags, 0),
    SCRIPT("DELETE", "/templates/tags", e2b_remove_tags, 0),
    {{"GET", "/templates/*/tags", e2b_list_tags}},
    SCRIPT("DELETE", "/templates/**", e2b_delete_template, 0),
    SCRIPT("PATCH", "/v2/templates/**", e2b_publish, 0),
    {{"POST", "/v3/templates", e2b_request_build}},
    SCRIPT("POST", "/v2/templates/*/builds/*", e2b_start_build, ROUTE_SECRET),
    {{"GET", "/templates/*/builds", e2b_list_builds}},
    {{"GET", "/templates/*/builds/*/status", e2b_build_status}},
    {{"GET", "/templates/*/files/*", e2b_offer_upload, ROUTE_WRITES}},
    {{"PUT", "/template-uploads/*", e2b_take_upload, ROUTE_PUBLIC}},
    {{"GET", "/template-uploads/*/*", e2b_read_upload}},

    UNSUPPORTED(S "/paused-retention", "a limit on how long a paused sandbox is kept"),
    UNSUPPORTED(S "/resume", "resume; use connect"),
    UNSUPPORTED(S "/refreshes", "refreshes; set the timeout"),
    UNSUPPORTED("/volumes**", "volumes"),
    UNSUPPORTED("/volumecontent**", "volumes"),
    UNSUPPORTED("/secrets**", "E2B's secrets; use header rules, or Berth's credentials"),
};

#define RPC(name, handler, flags)                                                                            \
    {                                                                                                        \
        {                                                                                                    \
            "POST", name, handler, ROUTE_ENVD | ROUTE_GUEST | (flags)                                        \
        }                                                                                                    \
    }
#define PROCESS "/process.Process/"
#define FILESYSTEM "/filesystem.Filesystem/"

static const struct e2b_route ENVD[] = {
    {{"GET", "/health", envd_health, ROUTE_ENVD}},
    {{"GET", "/files", envd_download, ROUTE_ENVD | ROUTE_GUEST | ROUTE_SIGNED}},
    {{"POST", "/files", envd_upload, ROUTE_ENVD | ROUTE_GUEST | ROUTE_SIGNED | ROUTE_RAW_BODY}},
    RPC(PROCESS "Start", envd_start, ROUTE_FRAMED),
    RPC(PROCESS "Connect", envd_connect, ROUTE_FRAMED | ROUTE_READS),
    RPC(PROCESS "List", envd_list, ROUTE_READS),
    RPC(PROCESS "SendInput", envd_input, ROUTE_LARGE_BODY),
    RPC(PROCESS "StreamInput", envd_stream_input, ROUTE_FRAMED | ROUTE_RAW_BODY),
    RPC(PROCESS "CloseStdin", envd_close_stdin, 0),
    RPC(PROCESS "SendSignal", envd_signal, 0),
    RPC(PROCESS "Update", envd_resize, 0),
    RPC(FILESYSTEM "Stat", envd_stat, ROUTE_READS),
    RPC(FILESYSTEM "MakeDir", envd_make_dir, 0),
    RPC(FILESYSTEM "Move", envd_move, 0),
    RPC(FILESYSTEM "Remove", envd_remove, 0),
    RPC(FILESYSTEM "ListDir", envd_list_dir, ROUTE_READS),
    RPC(FILESYSTEM "WatchDir", envd_watch, ROUTE_FRAMED | ROUTE_READS),
    RPC(FILESYSTEM "CreateWatcher", envd_create_watcher, 0),
    RPC(FILESYSTEM "GetWatcherEvents", envd_poll_watcher, ROUTE_READS),
    RPC(FILESYSTEM "RemoveWatcher", envd_remove_watcher, 0),
    UNSUPPORTED("/envs", "envd's /envs"),
};

static bool match(const char *pattern, const char *path, struct strings *parts) {
    while (*pattern) {
        if (*pattern != '*') {
            if (*pattern++ != *path++)
                return false;
            continue;
        }
        bool is_rest = pattern[1] == '*';
        size_t length = strcspn(path, is_rest ? "" : "/");
        AUTO_FREE char *raw = xmemdup(path, length);
        AUTO_FREE char *part = url_decode(raw);
        if (!part || !utf8_valid(part, strlen(part)) || (length == 0 && !is_rest))
            return false;
        strings_add(parts, "%s", part);
        path += length;
        pattern += 1 + is_rest;
    }
    return !*path;
}

static bool find(struct call *call, const struct e2b_route *table, size_t count) {
    for (const struct e2b_route *at = table; at < table + count; at++) {
        if ((streq(at->route.method, "*") || streq(at->route.method, call->http->method)) &&
            match(at->route.pattern, call->http->path, &call->parts)) {
            call->route = &at->route;
            call->fail = e2b_fail;
            return true;
        }
        strings_done(&call->parts);
    }
    return false;
}

static int take_sandbox_id(struct call *call, const char *id, struct error *err) {
    FORMAT(call->sandbox_id.text, "sbx_%s", skip_prefix(id, "sbx_") ?: id);
    if ((call->unplaced = !id_valid(call->sandbox_id.text, "sbx_")))
        return error_set(err, ERR_NOT_FOUND, "there is no sandbox with the id \"%.100s\"", id);
    return 1;
}

int e2b_route_find(struct call *call, struct error *err) {
    const struct http_request *http = call->http;
    const char *id = call->by_host ? NULL : http_header(http, "E2b-Sandbox-Id");
    /* One client sends those headers with its key, to the control plane. */
    if (!call->by_host && (!id || http_header(http, "X-API-Key")) && find(call, CONTROL, COUNT(CONTROL)))
        return strstr(call->route->pattern, S) ? take_sandbox_id(call, call->parts.items[0], err) : 1;

    int64_t port = call->by_host ? call->port : ENVD_PORT;
    if (id) {
        call->fail = e2b_fail;
        if (!text_to_int(http_header(http, "E2b-Sandbox-Port") ?: "49983", 1, UINT16_MAX, &port))
            return error_set(err, ERR_INVALID_REQUEST, "E2b-Sandbox-Port must be from 1 to 65535");
    }
    if (port == ENVD_PORT && find(call, ENVD, COUNT(ENVD)))
        return id ? take_sandbox_id(call, id, err) : 1;
    if (!id)
        return 0;
    if (port == ENVD_PORT)
        return error_set(err, ERR_UNSUPPORTED, "Berth does not support envd's %s %.200s", http->method,
                         http->path);
    call->route = route_of_ports();
    call->port = (int)port;
    call->path_rest = http->path;
    return take_sandbox_id(call, id, err);
}

/* Clients match the words of these two. */
static json_t *bad_gateway(const struct call *call, const struct error *err) {
    const char *id = *call->sandbox_id.text ? E2B_ID(call->sandbox_id.text) : "";
    if (call->status == 502)
        return json_pack("{so so si si}", "sandboxId", json_text(id), "message",
                         json_text(strstr(err->message, "gave no HTTP")
                                       ? err->message
                                       : "The sandbox is running but port is not open"),
                         "port", call->port, "code", 502);
    bool has_failed = call->sandbox.state == STATE(FAILED);
    return json_pack("{so so si}", "sandboxId", json_text(id), "message",
                     json_text(PATH("The sandbox was not found%s%s", has_failed ? ": " : "",
                                    has_failed ? err->message : "")),
                     "code", 502);
}

void e2b_fail(struct call *call, const struct error *err) {
    unsigned flags = call->route ? call->route->flags : 0;
    bool gone = call->unplaced && flags & (ROUTE_ENVD | ROUTE_PORT) &&
                (err->code == ERR_NOT_FOUND || err->code == ERR_FAILED_PRECONDITION);
    bool is_rpc = flags & ROUTE_ENVD && strchr(call->route->pattern, '.');
    int status = flags & ROUTE_PORT && call->status == 401       ? 403
                 : skip_prefix(err->message, "the disk is full") ? 507
                                                                 : call->status;
    if (!call->http || (call->http->responding && !is_rpc)) {
        call_end(call);
    } else if (call->http->responding && gone) {
        struct error cause;
        error_set(&cause, ERR_SERVICE_UNAVAILABLE, "%s",
                  err->code == ERR_NOT_FOUND ? "the sandbox was killed or reached its end of life"
                                             : err->message);
        rpc_fail(call, &cause);
    } else if (gone || status == 502) {
        call_answer(call, 502, bad_gateway(call, err));
    } else if (is_rpc) {
        rpc_fail(call, err);
    } else {
        call_answer(call, status, json_pack("{si so}", "code", status, "message", json_text(err->message)));
    }
}
