#include "ask.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "bus/bus.h"
#include "credential.pb-c.h"
#include "model/wire_error.h"
#include "node.h"
#include "subjects.h"

enum {
    ANSWER_MS = 2000,
    RETRY_MS = 100,
    SILENCE_MS = 30000,
    LEASES_MAX = 64
};

struct ask {
    /* NULL once it is cancelled. */
    struct ask **handle;
    const char *service;
    struct subject subject;
    ProtobufCMessage *request;
    /* False if the request must go again. */
    bool (*take)(struct ask *ask, const struct bus_message *answer);
    transferred_fn *transferred;
    done_fn *done;
    void *ctx;
    int64_t sent_at, heard_at;
    /* Active unless the request is on the bus. */
    struct watch timer;
};

static struct {
    struct id organization_id;
    int64_t until;
} leases[LEASES_MAX];

static void ask_free(struct ask *ask) {
    watch_stop(&ask->timer);
    pb_free(ask->request);
    free(ask);
}

static void finish(struct ask *ask, const Berth__TransferReply *reply, const struct error *err) {
    *ask->handle = NULL;
    if (ask->done)
        ask->done(ask->ctx, err);
    else
        ask->transferred(ask->ctx, reply, err);
    ask_free(ask);
}

static void send_request(void *arg);

static void on_answer(void *arg, const struct bus_message *answer, const struct error *failure) {
    struct ask *ask = arg;
    struct error err;
    if (!ask->handle) {
        ask_free(ask);
    } else if (answer && ask->take(ask, answer)) {
        return;
    } else if (clock_monotonic_ms() - ask->heard_at < SILENCE_MS) {
        watch_after(&ask->timer, RETRY_MS, send_request, ask);
    } else {
        error_set(&err, ERR_SERVICE_UNAVAILABLE, "%s does not answer", ask->service);
        finish(ask, NULL, &err);
    }
}

static void send_request(void *arg) {
    struct ask *ask = arg;
    watch_stop(&ask->timer);
    ask->sent_at = clock_monotonic_ms();
    bus_request(ask->subject.text, ask->request, ANSWER_MS, on_answer, ask);
}

static struct ask *ask_new(struct ask template, const ProtobufCMessage *request) {
    assert(!*template.handle);
    struct ask *ask = *template.handle = xmemdup(&template, sizeof template);
    ask->request = pb_copy(request);
    ask->heard_at = clock_monotonic_ms();
    return ask;
}

static bool take_transfer_reply(struct ask *ask, const struct bus_message *answer) {
    AUTO_PB Berth__TransferReply *reply =
        pb_unpack(&berth__transfer_reply__descriptor, answer->data, answer->size);
    struct error err;
    if (!reply)
        return false;
    ask->heard_at = clock_monotonic_ms();
    if (reply->pending)
        send_request(ask);
    else if (reply->error && error_from_wire(&err, reply->error) < 0)
        finish(ask, NULL, &err);
    else
        finish(ask, reply, NULL);
    return true;
}

void ask_transfer(struct ask **handle, Berth__Transfer *request, transferred_fn *fn, void *ctx) {
    struct id id = id_new("");
    request->id = id.text;
    send_request(ask_new((struct ask){handle, "berth-volume", subject_of(SUBJECT_VOLUME, node.id),
                                      .take = take_transfer_reply, .transferred = fn, .ctx = ctx},
                         &request->base));
    request->id = "";
}

/* The organization's own slot, or else the one whose lease ends first. */
static size_t lease_slot(const char *organization_id) {
    size_t slot = 0;
    for (size_t i = 0; i < LEASES_MAX; i++) {
        if (streq(leases[i].organization_id.text, organization_id))
            return i;
        slot = leases[i].until < leases[slot].until ? i : slot;
    }
    return slot;
}

static bool take_unwrapped(struct ask *ask, const struct bus_message *answer) {
    AUTO_PB Berth__Unwrapped *reply = pb_unpack(&berth__unwrapped__descriptor, answer->data, answer->size);
    struct error err;
    if (!reply || (reply->error && error_from_wire(&err, reply->error) == -EAGAIN))
        return false;
    const char *organization_id = ((Berth__Unwrap *)ask->request)->organization_id;
    size_t slot = lease_slot(organization_id);
    leases[slot].organization_id = id_from(organization_id);
    leases[slot].until = ask->sent_at + MIN(reply->lease_ms, MINUTE_MS);
    if (reply->error)
        error_wrap(&err, "berth-credential");
    finish(ask, NULL, reply->error ? &err : NULL);
    return true;
}

static void on_leased(void *ask) {
    finish(ask, NULL, NULL);
}

void ask_unwrap(struct ask **handle, const char *organization_id, done_fn *done, void *ctx) {
    Berth__Unwrap request = BERTH__UNWRAP__INIT;
    request.organization_id = (char *)organization_id;
    struct ask *ask = ask_new((struct ask){handle, "berth-credential", subject_of(SUBJECT_UNWRAP, node.id),
                                           .take = take_unwrapped, .done = done, .ctx = ctx},
                              &request.base);
    size_t slot = lease_slot(organization_id);
    if (streq(leases[slot].organization_id.text, organization_id) &&
        leases[slot].until > clock_monotonic_ms())
        watch_after(&ask->timer, 0, on_leased, ask);
    else
        send_request(ask);
}

void ask_cancel(struct ask **handle) {
    struct ask *ask = TAKE(*handle);
    if (ask && watch_active(&ask->timer))
        ask_free(ask);
    else if (ask)
        ask->handle = NULL;
}
