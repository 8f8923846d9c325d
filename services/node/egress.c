#include "egress.h"

#include <fcntl.h>
#include <utlist.h>

#include "base/id.h"
#include "base/log.h"
#include "gateway.pb-c.h"
#include "model/wire_error.h"
#include "priv_client.h"

#define GATEWAY_REQUEST(KIND, member, value)                                                                 \
    (&(Berth__Gateway__Request){.base = PROTOBUF_C_MESSAGE_INIT(&berth__gateway__request__descriptor),       \
                                .kind_case = BERTH__GATEWAY__REQUEST__KIND_##KIND,                           \
                                .member = (value)})

enum {
    RETRY_MS = 100,
    RETRY_MAX_MS = 60000
};

struct egress {
    struct id vm_id, sandbox_id;
    Berth__NetworkPolicy *policy;
    /* They are kept, so that a guest's connections wait for a gateway that is starting again. */
    struct sock_fds sockets;
    bool started, wants_sockets, asks_priv;
    /* Attach requests that are unanswered; and whether another is due. */
    int attaching;
    bool stale;
    int64_t retry_ms;
    done_fn *done;
    void *ctx;
    struct watch retry, deadline;
    struct egress *prev, *next;
};

static task_fn on_reconnect, advance;
static struct local_client gateway = {"berth-gateway", "gateway.socket",
                                      &berth__gateway__response__descriptor, on_reconnect, .fd = -1};
static struct egress *all;

static void tell(struct egress *egress, const struct error *err) {
    done_fn *done = TAKE(egress->done);
    watch_stop(&egress->deadline);
    if (done)
        done(egress->ctx, err);
}

static void retry_later(struct egress *egress, const struct error *err) {
    log_warning("%s has no network: %s", egress->vm_id.text, err->message);
    egress->retry_ms = MIN(MAX(2 * egress->retry_ms, RETRY_MS), RETRY_MAX_MS);
    watch_after(&egress->retry, egress->retry_ms, advance, egress);
}

static void fail(struct egress *egress, const struct error *err) {
    retry_later(egress, err);
    tell(egress, err);
}

static void on_listening(void *arg, const void *response, struct sock_fds *fds, const struct error *err) {
    struct egress *egress = arg;
    egress->asks_priv = false;
    if (err) {
        fail(egress, err);
        return;
    }
    egress->sockets = TAKE_AS(*fds, (struct sock_fds){0});
    egress->wants_sockets = false;
    advance(egress);
}

static void on_attached(void *arg, const void *answer, struct sock_fds *fds, const struct error *err) {
    struct egress *egress = arg;
    bool needs_sockets = answer && ((const Berth__Gateway__Response *)answer)->needs_sockets;
    egress->attaching--;
    egress->stale |= err || needs_sockets;
    egress->wants_sockets |= needs_sockets && egress->sockets.count == 0;
    if (err)
        fail(egress, err);
    else
        advance(egress);
}

static void attach(struct egress *egress) {
    Berth__Gateway__Attach order = BERTH__GATEWAY__ATTACH__INIT;
    order.vm_id = egress->vm_id.text;
    order.sandbox_id = egress->sandbox_id.text;
    order.policy = egress->policy;
    AUTO(sock_fds_done) struct sock_fds copies = {0};
    for (; copies.count < egress->sockets.count; copies.count++)
        if ((copies.items[copies.count] = fcntl(egress->sockets.items[copies.count], F_DUPFD_CLOEXEC, 0)) <
            0) {
            struct error err;
            error_errno(&err, "cannot pass its sockets on");
            egress->stale = true;
            /* Whoever waits is not told, since that may free an egress that the caller still uses. */
            retry_later(egress, &err);
            return;
        }
    egress->stale = false;
    egress->attaching++;
    local_call(&gateway, &GATEWAY_REQUEST(ATTACH, attach, &order)->base, &copies, on_attached, egress);
}

static void advance(void *arg) {
    struct egress *egress = arg;
    if (!egress->started || egress->asks_priv)
        return;
    watch_stop(&egress->retry);
    if ((egress->asks_priv = egress->wants_sockets))
        priv_call_jail(PRIV_KIND(LISTEN), egress->vm_id.text, on_listening, egress);
    else if (egress->stale)
        attach(egress);
    else if (!egress->attaching)
        tell(egress, NULL);
}

struct egress *egress_new(const char *vm_id) {
    struct egress *egress = NEW(struct egress);
    egress->vm_id = id_from(vm_id);
    DL_APPEND(all, egress);
    return egress;
}

void egress_start(struct egress *egress, bool adopted) {
    egress->started = true;
    egress->wants_sockets = !adopted;
    advance(egress);
}

void egress_set(struct egress *egress, const char *sandbox_id, const Berth__NetworkPolicy *policy) {
    egress->sandbox_id = id_from(sandbox_id);
    pb_free(TAKE_AS(egress->policy, policy ? pb_copy(&policy->base) : NULL));
    egress->stale = true;
    advance(egress);
}

static void on_overdue(void *egress) {
    tell(egress, &(struct error){ERR_SERVICE_UNAVAILABLE, "berth-gateway does not answer"});
}

void egress_await(struct egress *egress, int64_t timeout_ms, done_fn *done, void *ctx) {
    egress->done = done;
    egress->ctx = ctx;
    watch_after(&egress->deadline, timeout_ms, on_overdue, egress);
    advance(egress);
}

void egress_free(struct egress *egress) {
    if (!egress)
        return;
    DL_DELETE(all, egress);
    local_forget(&priv, egress);
    local_forget(&gateway, egress);
    if (*egress->sandbox_id.text)
        local_call(&gateway, &GATEWAY_REQUEST(DETACH, detach, egress->vm_id.text)->base, NULL, NULL, NULL);
    watch_stop(&egress->retry);
    watch_stop(&egress->deadline);
    sock_fds_done(&egress->sockets);
    pb_free(egress->policy);
    free(egress);
}

void egress_settle(void) {
    local_call(&gateway, &GATEWAY_REQUEST(SETTLE, settle, PB_EMPTY)->base, NULL, NULL, NULL);
}

static void on_reconnect(void *unused) {
    struct egress *egress;
    DL_FOREACH (all, egress)
        if (*egress->sandbox_id.text && egress->started && !egress->wants_sockets)
            attach(egress);
    egress_settle();
}
