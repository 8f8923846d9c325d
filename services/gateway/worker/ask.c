#include "ask.h"

#include <unistd.h>
#include <utlist.h>

#include "base/sock.h"
#include "channel/message.h"
#include "model/wire_error.h"
#include "json/network.h"

enum {
    /* So that hosts which drop packets hold up no look-up, lease or certificate. */
    DIALS_MAX = ASKS_MAX * 3 / 4,
    /* Their answers are large, and together must fit in the socket. */
    RECORD_ASKS_MAX = 8
};

/* Their number is bounded by the connections' and the look-ups'. */
struct ask {
    /* 0 for a message that gets no answer. */
    uint64_t serial;
    /* Empty once it is sent. */
    struct bytes packed;
    bool is_dial, is_for_records;
    struct ask **handle;
    answer_fn *fn;
    void *ctx;
    struct ask *prev, *next;
};

static struct {
    int fd;
    uint64_t last_serial;
    struct ask *asks;
    size_t unanswered, unanswered_dials, unanswered_records;
    struct watch reading, writing;
    Berth__NetworkPolicy *policy;
    task_fn *on_policy, *on_forget;
} control;

struct rulebook worker_rulebook(void) {
    return rulebook_for(control.policy);
}

static void ask_free(struct ask *ask) {
    DL_DELETE(control.asks, ask);
    bytes_done(&ask->packed);
    free(ask);
}

static void send_waiting(void *unused) {
    watch_stop(&control.writing);
    struct ask *ask, *next;
    DL_FOREACH_SAFE (control.asks, ask, next) {
        if (!ask->packed.data || (ask->serial && control.unanswered == ASKS_MAX) ||
            (ask->is_dial && control.unanswered_dials == DIALS_MAX) ||
            (ask->is_for_records && control.unanswered_records == RECORD_ASKS_MAX))
            continue;
        if (sock_send(control.fd, ask->packed.data, ask->packed.size, NULL) == -EAGAIN) {
            watch_fd(&control.writing, control.fd, EV_WRITE, send_waiting, NULL);
            return;
        }
        bytes_done(&ask->packed);
        control.unanswered_dials += ask->is_dial;
        control.unanswered_records += ask->is_for_records;
        if (ask->serial)
            control.unanswered++;
        else
            ask_free(ask);
    }
}

static void enqueue(struct ask ask, Berth__Gateway__Ask *message) {
    message->serial = ask.serial;
    ask.is_dial = message->kind_case == BERTH__GATEWAY__ASK__KIND_DIAL;
    ask.is_for_records = message->kind_case == BERTH__GATEWAY__ASK__KIND_RECORDS;
    ask.packed = pb_pack(&message->base);
    struct ask *copy = xmemdup(&ask, sizeof ask);
    if (ask.handle)
        *ask.handle = copy;
    DL_APPEND(control.asks, copy);
    send_waiting(NULL);
}

void ask_send(struct ask **handle, Berth__Gateway__Ask *message, answer_fn *fn, void *ctx) {
    assert(!*handle);
    enqueue((struct ask){++control.last_serial, .handle = handle, .fn = fn, .ctx = ctx}, message);
}

void ask_cancel(struct ask **handle) {
    struct ask *ask = TAKE(*handle);
    if (ask && ask->packed.data)
        ask_free(ask);
    else if (ask)
        ask->handle = NULL;
}

void note_refusal(const char *host, int port, const char *reason) {
    Berth__Decision decision = BERTH__DECISION__INIT;
    decision.host = (char *)host;
    decision.port = port;
    decision.reason = (char *)reason;
    if (!watch_active(&control.writing))
        enqueue((struct ask){0}, GATEWAY_ASK(REFUSED, refused, &decision));
}

void note_verdict(struct question question, struct verdict verdict) {
    AUTO_FREE char *reason = verdict_explain(worker_rulebook(), question, verdict);
    note_refusal(question.host->text, question.port, reason);
}

void worker_retire(void) {
    enqueue((struct ask){0}, GATEWAY_ASK(RETIRING, retiring, PB_EMPTY));
    _exit(0);
}

static void take_answer(const Berth__Gateway__Tell *tell, int *fd) {
    struct ask *found;
    DL_SEARCH_SCALAR(control.asks, found, serial, tell->serial);
    assert(found);
    struct ask ask = *found;
    ask_free(found);
    control.unanswered--;
    control.unanswered_dials -= ask.is_dial;
    control.unanswered_records -= ask.is_for_records;
    send_waiting(NULL);
    struct error err;
    if (!ask.handle)
        return;
    *ask.handle = NULL;
    ask.fn(ask.ctx, tell->answer, fd,
           tell->answer->error && error_from_wire(&err, tell->answer->error) ? &err : NULL);
}

static void dispatch_gateway(void *unused) {
    static uint8_t buffer[CONTROL_MESSAGE_MAX];
    AUTO(sock_fds_done) struct sock_fds fds = {.items = {-1}};
    ssize_t size = sock_receive(control.fd, buffer, sizeof buffer, &fds);
    if (size == -EAGAIN)
        return;
    AUTO_PB Berth__Gateway__Tell *tell =
        size > 0 ? pb_unpack(&berth__gateway__tell__descriptor, buffer, size) : NULL;
    if (!tell)
        _exit(0);
    if (tell->kind_case == BERTH__GATEWAY__TELL__KIND_ANSWER) {
        take_answer(tell, &fds.items[0]);
        return;
    }
    if (tell->kind_case == BERTH__GATEWAY__TELL__KIND_POLICY) {
        pb_free(TAKE_AS(control.policy, pb_copy(&tell->policy->base)));
        control.on_policy(NULL);
    } else {
        control.on_forget(NULL);
    }
    enqueue((struct ask){0}, GATEWAY_ASK(ENFORCED, enforced, tell->serial));
}

void ask_start(int fd, task_fn *on_policy, task_fn *on_forget) {
    control.on_forget = on_forget;
    control.fd = fd;
    control.on_policy = on_policy;
    watch_fd(&control.reading, fd, EV_READ, dispatch_gateway, NULL);
}
