#include "probe.h"

#include "node.h"
#include "pool/pool.h"
#include "priv_client.h"
#include "sandbox.h"
#include "service/metrics.h"
#include "warm.h"

enum {
    PRIV_MS = 1000
};

struct probe {
    struct evbuffer *extra;
    done_fn *done;
    void *ctx;
    struct watch deadline;
};

static void on_measured(void *arg, const void *answer, struct sock_fds *fds, const struct error *failure) {
    AUTO_FREE struct probe *probe = arg;
    const Berth__Priv__Response *response = answer;
    struct error pressure;
    watch_stop(&probe->deadline);
    if (response)
        (void)evbuffer_add(probe->extra, response->metrics, strlen(response->metrics));
    probe->done(probe->ctx, failure ?: node_check_pressure(&pressure) < 0 ? &pressure : NULL);
}

static void on_overdue(void *probe) {
    local_forget(&priv, probe);
    on_measured(probe, NULL, NULL, &(struct error){-ETIMEDOUT, "berth-priv does not answer"});
}

void probe_node(struct evbuffer *extra, done_fn *done, void *ctx) {
    AUTO(strings_done) struct strings warm = {0};
    warm_list(&warm);
    metric_set(METRIC_SANDBOXES, "", (double)sandboxes_count());
    metric_set(METRIC_WARM, "", (double)warm.count);
    metric_set(METRIC_FREE_DISK, "", (double)pool_free_mib() * MIB);
    /* Or requests would pile up for as long as it is away. */
    if (priv.fd < 0) {
        done(ctx, &(struct error){-ENOTCONN, "berth-priv is not running"});
        return;
    }
    struct probe *probe = xmemdup(&(struct probe){extra, done, ctx}, sizeof *probe);
    watch_after(&probe->deadline, PRIV_MS, on_overdue, probe);
    priv_call(PRIV_REQUEST(MEASURE, measure, PB_EMPTY), NULL, on_measured, probe);
}
