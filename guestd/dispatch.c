#include "dispatch.h"

#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "boot.h"
#include "connections.h"
#include "files.h"
#include "identity.h"
#include "session.h"
#include "shutdown.h"
#include "stats.h"
#include "task.h"
#include "trust/trust.h"
#include "tunnel.h"

enum {
    /* Every upload of several files ends with a flush. */
    WAITING_MAX = 1024,
    /* How long an answer waits for the stores of certificates. The work goes on after that. */
    BOOT_TRUST_S = 20,
    FLUSH_TRUST_S = 2
};

void respond(struct stream *stream, const Berth__Guest__Response *response) {
    stream_send(stream, &response->base);
}

int respond_end(struct stream *stream, const struct error *err) {
    Berth__Error reason = err ? wire_error(err) : (Berth__Error)BERTH__ERROR__INIT;
    respond(stream, err ? GUEST_RESPONSE(ERROR, error, &reason) : GUEST_RESPONSE(DONE, done, PB_EMPTY));
    stream_finish(stream);
    return 0;
}

static int serve_ping(struct stream *stream, const Berth__Guest__Request *request, struct error *err) {
    return respond_end(stream, NULL);
}

static int serve_prepare(struct stream *stream, const Berth__Guest__Request *request, struct error *err) {
    if (boot_prepare(request->prepare->file_system_bytes, request->prepare->keep_size, err) < 0)
        return err->code;
    sync();
    return respond_end(stream, NULL);
}

/* What the answer to a Configure waits for. */
struct chores {
    /* Or the reset would catch the connections of new commands. */
    bool reset_connections;
    bool settle_trust;
};

/* A workload that has made these impossible must not lose its sandbox over it. */
static int do_chores(void *arg, struct error *err) {
    const struct chores *chores = arg;
    if (chores->reset_connections && connections_reset(err) < 0)
        log_warning("%s", err->message);
    if (chores->settle_trust)
        trust_settle(BOOT_TRUST_S);
    return 0;
}

static int serve_configure(struct stream *stream, const Berth__Guest__Request *request, struct error *err) {
    if (request->configure->drop_streams)
        stream_fail_others(stream, &(struct error){ERR_SERVICE_UNAVAILABLE, "the caller has gone"});
    struct chores chores = {.settle_trust = !streq(request->configure->root_pem, identity()->root_pem)};
    if (identity_apply(request->configure, err) < 0)
        return err->code;
    chores.reset_connections = request->configure->loaded && connections_may_exist();
    static struct workers *worker;
    if (chores.reset_connections || chores.settle_trust) {
        worker = worker ?: workers_new(1, WAITING_MAX);
        task_start(stream, worker, do_chores, xmemdup(&chores, sizeof chores));
    } else {
        respond_end(stream, NULL);
    }
    /* The rest is done while the host reports, and before the next request is read. */
    identity_finish();
    if (*request->configure->sandbox_id)
        stats_start(request->configure->sample_ms);
    return 0;
}

static int flush_in_thread(void *unused, struct error *err) {
    /* A snapshot may follow, whose disk is not searched again. */
    trust_settle(FLUSH_TRUST_S);
    sync();
    return 0;
}

/* Not as a job, which would need /etc/passwd and could be kept waiting by the workload's own. */
static int serve_flush(struct stream *stream, const Berth__Guest__Request *request, struct error *err) {
    static struct workers *worker;
    worker = worker ?: workers_new(1, WAITING_MAX);
    task_start(stream, worker, flush_in_thread, NULL);
    return 0;
}

static serve_fn *const SERVERS[] = {
    [BERTH__GUEST__REQUEST__KIND_PING] = serve_ping,
    [BERTH__GUEST__REQUEST__KIND_PREPARE] = serve_prepare,
    [BERTH__GUEST__REQUEST__KIND_CONFIGURE] = serve_configure,
    [BERTH__GUEST__REQUEST__KIND_FLUSH] = serve_flush,
    [BERTH__GUEST__REQUEST__KIND_TERMINATE] = serve_terminate,
    [BERTH__GUEST__REQUEST__KIND_START] = serve_start,
    [BERTH__GUEST__REQUEST__KIND_ATTACH] = serve_attach,
    [BERTH__GUEST__REQUEST__KIND_LIST_PROCESSES] = serve_list_processes,
    [BERTH__GUEST__REQUEST__KIND_GET_PROCESS] = serve_get_process,
    [BERTH__GUEST__REQUEST__KIND_INPUT] = serve_input,
    [BERTH__GUEST__REQUEST__KIND_SIGNAL] = serve_signal,
    [BERTH__GUEST__REQUEST__KIND_RESIZE] = serve_resize,
    [BERTH__GUEST__REQUEST__KIND_FILE] = serve_file,
    [BERTH__GUEST__REQUEST__KIND_CONNECT] = serve_connect,
    [BERTH__GUEST__REQUEST__KIND_STATS] = serve_stats,
    [BERTH__GUEST__REQUEST__KIND_PAST_STATS] = serve_past_stats,
};

static void on_first_message(void *stream, const void *data, size_t size) {
    AUTO_PB Berth__Guest__Request *request = pb_unpack(&berth__guest__request__descriptor, data, size);
    serve_fn *serve =
        request && (size_t)request->kind_case < COUNT(SERVERS) ? SERVERS[request->kind_case] : NULL;
    struct error err;
    if (!serve)
        error_set(&err, ERR_FAILED_PRECONDITION, "this sandbox's guestd is too old for that request");
    if (!serve || serve(stream, request, &err) < 0)
        respond_end(stream, &err);
}

void dispatch_accept(struct stream *stream) {
    static const struct stream_handler FIRST = {.message = on_first_message};
    stream_set_handler(stream, &FIRST, stream);
}
