/* berth-edge: the HTTP API. It keeps nothing, so any number may run and any one may serve a request. */
#include "api.h"
#include "auth.h"
#include "base/sock.h"
#include "build_record.h"
#include "build_run.h"
#include "bus/bus.h"
#include "command.h"
#include "domain_tls.h"
#include "e2b/handlers.h"
#include "events.h"
#include "guest.h"
#include "host/reach.h"
#include "http/tls.h"
#include "idempotency.h"
#include "launcher.h"
#include "model/mirrors.h"
#include "model/spec.h"
#include "service/metrics.h"
#include "service/monitor.h"
#include "service/service.h"
#include "settings/settings.h"
#include "stopping.h"
#include "upgraded.h"
#include "json/network.h"

static struct http_server server = {
    .on_request = api_serve, .on_malformed = api_refuse, .count_upgraded = upgraded_count};
static struct http_server for_builders = {
    .on_request = api_serve_builder, .on_malformed = api_refuse, .own_user_only = true};
static int listener, builders_listener;

static void on_bus_connect(void *ctx) {
    guest_resync();
    if (watch_active(&server.accepting) || server.connection_count || is_stopping())
        return;
    http_server_listen(&server, listener);
    http_server_listen(&for_builders, builders_listener);
    builds_sweep();
    service_ready();
}

static void load(struct db *db, void *ctx) {
    auth_load(db);
    command_load_key(db);
}

static void on_loaded(void *ctx, const struct error *failure) {
    struct error err;
    if (failure)
        service_give_up(failure);
    if (bus_start("edge", on_bus_connect, &err) < 0 || command_listen(&err) < 0 || events_listen(&err) < 0 ||
        guest_listen(&err) < 0)
        service_give_up(&err);
    idempotency_start_expiry();
    e2b_start_expiry();
}

static void probe(struct evbuffer *extra, done_fn *done, void *ctx) {
    metric_set(METRIC_CONNECTIONS, "", (double)http_server_open_count(&server));
    db_probe(extra, done, ctx);
}

static int start(struct error *err) {
    const char *key = setting_text("edge.bootstrap_key");
    if (*key && api_key_check(key, err) < 0)
        return error_wrap(err, "edge.bootstrap_key");
    const char *chain = setting_text("edge.tls_cert"), *tls_key = setting_text("edge.tls_key");
    if ((*chain || *tls_key) && tls_load(chain, tls_key, &server.tls, err) < 0)
        return error_wrap(err, "edge.tls_cert and edge.tls_key");
    if (!server.tls && domain_tls_load(&server.optional_tls, err) < 0)
        return err->code;
    /* Clients that come early wait in the socket's queue until the edge can serve them. */
    if ((listener = sock_listen_tcp(setting_text("edge.listen"), err)) < 0 ||
        (builders_listener = builds_listen(err)) < 0)
        return err->code;
    server.max_connections = for_builders.max_connections = setting_int("edge.max_connections");
    json_object_seed(0);
    json_wipe_on_free();
    if (operator_policy_load(err) < 0 || reach_read_list(err) < 0 ||
        mirrors_of(setting_text("build.mirrors"), "", (struct endpoint[MIRRORS_MAX]){0}, err) < 0)
        return err->code;
    db_transact_patiently(load, on_loaded);
    return monitor_start(MONITOR_EDGE, probe, err);
}

static void drain(void *unused) {
    stopping_begin(&server);
}

int main(int argc, char **argv) {
    return service_main(
        &(struct service){.name = "edge", .start = start, .prepare = launcher_start, .drain = drain}, argc,
        argv);
}
