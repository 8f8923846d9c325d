#include "service/monitor.h"

#include "base/fs.h"
#include "base/sock.h"
#include "bus/bus.h"
#include "http/server.h"
#include "service/metrics.h"
#include "service/service.h"
#include "settings/settings.h"

enum {
    CONNECTIONS_MAX = 32,
    /* Also those whose client has gone. */
    PROBES_MAX = 8
};

static probe_fn *probe_service;
static int probes;

struct visit {
    struct http_request *request;
    struct evbuffer *text;
};

static void answer_text(struct http_request *request, int status, const char *text) {
    AUTO_FREE char *line = xasprintf("%s\n", text);
    http_respond(request, status, "text/plain; charset=utf-8", line, strlen(line));
}

static void on_probed(void *arg, const struct error *err) {
    AUTO_FREE struct visit *visit = arg;
    AUTO_BUFFER struct evbuffer *text = visit->text;
    const char *trouble = service_phase() == SERVICE_STARTING   ? "it is starting"
                          : service_phase() == SERVICE_STOPPING ? "it is stopping"
                          : !bus_connected()                    ? "the bus is not available"
                          : err                                 ? err->message
                                                                : NULL;
    probes--;
    if (streq(visit->request->path, "/readyz")) {
        answer_text(visit->request, trouble ? 503 : 200, trouble ?: "ready");
        return;
    }
    metric_set(METRIC_READY, "", !trouble);
    metric_set(METRIC_BUS_CONNECTED, "", bus_connected());
    metrics_write(text);
    http_respond(visit->request, 200, "text/plain; version=0.0.4; charset=utf-8", evbuffer_pullup(text, -1),
                 evbuffer_get_length(text));
}

static void serve(struct http_request *request) {
    if (streq(request->path, "/livez")) {
        answer_text(request, 200, "alive");
    } else if (!streq(request->path, "/metrics") && !streq(request->path, "/readyz")) {
        answer_text(request, 404, "there are /metrics, /readyz and /livez");
    } else if (probes >= PROBES_MAX) {
        answer_text(request, 503, "earlier checks have not ended");
    } else {
        struct visit *visit = xmemdup(&(struct visit){request, checked(evbuffer_new())}, sizeof *visit);
        probes++;
        if (probe_service && service_phase() == SERVICE_READY)
            probe_service(visit->text, on_probed, visit);
        else
            on_probed(visit, NULL);
    }
}

int monitor_start(enum monitor_port port, probe_fn *probe, struct error *err) {
    static struct http_server server = {
        .on_request = serve, .on_malformed = answer_text, .max_connections = CONNECTIONS_MAX};
    const char *address = setting_text("monitor.listen"), *colon = strrchr(address, ':');
    int64_t first;
    if (!*address)
        return 0;
    if (!colon || !text_to_int(colon + 1, 1, UINT16_MAX - MONITOR_GATEWAY, &first))
        return error_set(err, -EINVAL, "monitor.listen must be HOST:PORT, with room for %d more ports",
                         MONITOR_GATEWAY);
    int fd =
        sock_listen_tcp(PATH("%.*s:%jd", (int)(colon - address), address, (intmax_t)(first + port)), err);
    if (fd < 0)
        return error_wrap(err, "monitor.listen");
    probe_service = probe;
    http_server_listen(&server, fd);
    return 0;
}
