#include "errands.h"

#include <utlist.h>

#include "base/clock.h"
#include "bus/bus.h"
#include "credential.pb-c.h"
#include "dial.h"
#include "host/reach.h"
#include "model/wire_error.h"
#include "network/link.h"
#include "settings/settings.h"
#include "subjects.h"
#include "worker/ask.h"
#include "json/network.h"

enum {
    /* Longer than it waits for a vault. */
    ANSWER_MS = 6000,
    RETRY_MS = 250,
    /* Long enough for berth-credential to be started again. */
    PATIENCE_MS = 3000,
    PUBLIC_KEY_MAX = 256
};

struct errand {
    /* NULL once it is abandoned. */
    struct network *network;
    uint64_t serial;
    struct host host;
    struct question question;

    /* A request to berth-credential. */
    struct subject subject;
    ProtobufCMessage *request;
    int64_t patient_until;
    struct watch retry;
    struct errand *prev, *next;
};

static struct errand *errand_new(struct network *network, const Berth__Gateway__Ask *ask) {
    struct errand *errand = NEW(struct errand);
    *errand = (struct errand){network, ask->serial, .question.host = &errand->host};
    DL_APPEND(network->errands, errand);
    return errand;
}

void errands_abandon(struct network *network) {
    for (struct errand *errand = TAKE(network->errands); errand; errand = errand->next)
        errand->network = NULL;
}

static void record(const struct errand *errand, bool allowed, const char *reason) {
    struct network *network = errand->network;
    if (network)
        decision_record(&network->budget, network->sandbox_id.text, errand->host.text, errand->question.port,
                        allowed, reason);
}

static void finish(struct errand *errand, Berth__Gateway__Answer answer, int fd, const struct error *err) {
    Berth__Error reason = err ? wire_error(err) : (Berth__Error)BERTH__ERROR__INIT;
    answer.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&berth__gateway__answer__descriptor);
    answer.error = err ? &reason : NULL;
    Berth__Gateway__Tell tell = BERTH__GATEWAY__TELL__INIT;
    tell.serial = errand->serial;
    tell.kind_case = BERTH__GATEWAY__TELL__KIND_ANSWER;
    tell.answer = &answer;
    if (errand->network) {
        DL_DELETE(errand->network->errands, errand);
        network_tell(errand->network, &tell, fd);
    }
    pb_free(errand->request);
    free(errand);
}

/* ---- Look-ups and connections ---- */

static int judge(struct rulebook book, struct question question, struct verdict verdict, struct error *err) {
    AUTO_FREE char *reason = verdict.allowed ? NULL : verdict_explain(book, question, verdict);
    return reason ? error_set(err, ERR_FORBIDDEN, "%s", reason) : 0;
}

static int screen(void *arg, const struct address *address, struct error *err) {
    const struct errand *errand = arg;
    if (!errand->network)
        return error_set(err, -ECANCELED, "nobody waits for it");
    struct rulebook book = rulebook_for(errand->network->policy);
    struct question question = errand->question;
    int r = judge(book, question, rules_decide(book, question), err);
    if (r < 0 || !address)
        return r;
    struct host peer = host_from_address(*address);
    question.host = &peer;
    return judge(book, question, rules_screen(book, question), err)
               ?: reach_check(*address, question.port, err);
}

static void record_outcome(const struct errand *errand, const struct error *err) {
    if (!errand->network || (err && err->code == ERR_FORBIDDEN)) {
        record(errand, false, err ? err->message : "");
        return;
    }
    struct rulebook book = rulebook_for(errand->network->policy);
    struct verdict verdict = rules_decide(book, errand->question);
    AUTO_FREE char *ground = verdict_explain(book, errand->question, verdict);
    AUTO_FREE char *reason =
        xasprintf("%s%s%s", ground, err ? ", but it failed: " : "", err ? err->message : "");
    record(errand, verdict.allowed, reason);
}

static void on_resolved(void *arg, const struct addresses *addresses, const struct error *failure) {
    struct errand *errand = arg;
    struct addresses passed = {0};
    struct error refusal = {ERR_NOT_FOUND, "the name has no address"};
    for (size_t i = 0; i < addresses->count; i++)
        if (screen(errand, &addresses->items[i], &refusal) == 0)
            passed.items[passed.count++] = addresses->items[i];
    /* A proxy may know names that this host does not. */
    const struct error *err = failure ? (dial_has_proxy() ? NULL : failure) : passed.count ? NULL : &refusal;
    record_outcome(errand, err);
    finish(errand,
           (Berth__Gateway__Answer){.addresses = pb_bytes(passed.items, passed.count * sizeof *passed.items)},
           -1, err);
}

static void on_dialled(void *errand, int socket, const struct address *peer, const struct error *err) {
    AUTO_CLOSE int fd = socket;
    record_outcome(errand, err);
    finish(errand, (Berth__Gateway__Answer){.addresses = pb_bytes(peer, peer ? sizeof *peer : 0)}, fd, err);
}

/* Returns NULL if it has been refused. */
static struct errand *begin_reaching(struct errand *errand, const struct host *host, int port, enum way way) {
    struct error err;
    errand->host = *host;
    errand->question = (struct question){&errand->host, port, way};
    if (screen(errand, NULL, &err) == 0)
        return errand;
    record_outcome(errand, &err);
    finish(errand, (Berth__Gateway__Answer){0}, -1, &err);
    return NULL;
}

static bool serve_look_up(struct network *network, const Berth__Gateway__Ask *ask) {
    struct host host;
    if (!host_parse(ask->look_up, strlen(ask->look_up), &host))
        return false;
    struct errand *errand = begin_reaching(errand_new(network, ask), &host, DNS_PORT, WAY_LOOKUP);
    if (errand)
        resolve(&host, on_resolved, errand);
    return true;
}

static bool serve_dial(struct network *network, const Berth__Gateway__Ask *ask) {
    const Berth__Gateway__Dial *asked = ask->dial;
    struct dial_order order = {.port = (int)asked->port, .screen = screen, .done = on_dialled};
    if (!host_parse(asked->host, strlen(asked->host), &order.host) || asked->port > UINT16_MAX ||
        asked->way < WAY_HTTP || asked->way > WAY_TCP || asked->preferred.len != sizeof order.preferred)
        return false;
    memcpy(&order.preferred, asked->preferred.data, sizeof order.preferred);
    if ((order.ctx = begin_reaching(errand_new(network, ask), &order.host, order.port, asked->way)))
        dial(&order);
    return true;
}

/* ---- berth-credential ---- */

static void ask_credential(void *arg);

static void on_reply(void *arg, const struct bus_message *message, const struct error *failure) {
    struct errand *errand = arg;
    AUTO_PB Berth__Refused *reply =
        message ? pb_unpack(&berth__refused__descriptor, message->data, message->size) : NULL;
    struct error err = {ERR_SERVICE_UNAVAILABLE, "berth-credential does not answer"};
    if (!reply && errand->network && clock_monotonic_ms() < errand->patient_until)
        watch_after(&errand->retry, RETRY_MS, ask_credential, errand);
    else if (!reply || (reply->error && error_from_wire(&err, reply->error) < 0))
        finish(errand, (Berth__Gateway__Answer){0}, -1, &err);
    else
        finish(errand, (Berth__Gateway__Answer){.reply = pb_bytes(message->data, message->size)}, -1, NULL);
}

static void ask_credential(void *arg) {
    struct errand *errand = arg;
    bus_request(errand->subject.text, errand->request, ANSWER_MS, on_reply, errand);
}

static bool pass_on(struct errand *errand, struct subject subject, const ProtobufCMessage *request) {
    errand->subject = subject;
    errand->request = pb_copy(request);
    errand->patient_until = clock_monotonic_ms() + PATIENCE_MS;
    ask_credential(errand);
    return true;
}

static bool serve_certify(struct network *network, const Berth__Gateway__Ask *ask) {
    Berth__Certify request = BERTH__CERTIFY__INIT;
    request.sandbox_id = network->sandbox_id.text;
    request.public_key = ask->certify;
    return ask->certify.len <= PUBLIC_KEY_MAX &&
           pass_on(errand_new(network, ask), subject_of(SUBJECT_CERTIFY, setting_text("node.id")),
                   &request.base);
}

static bool serve_bindings(struct network *network, const Berth__Gateway__Ask *ask) {
    Berth__BindingsQuery request = BERTH__BINDINGS_QUERY__INIT;
    request.sandbox_id = network->sandbox_id.text;
    return pass_on(errand_new(network, ask), subject_of(SUBJECT_BINDINGS, setting_text("node.id")),
                   &request.base);
}

/* Without the fields that this version does not know, and so has not checked. */
static bool serve_lease(struct network *network, const Berth__Gateway__Ask *ask) {
    Berth__LeaseRequest request = *ask->lease;
    request.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&berth__lease_request__descriptor);
    request.sandbox_id = network->sandbox_id.text;
    return pass_on(errand_new(network, ask), subject_of(SUBJECT_LEASE, setting_text("node.id")),
                   &request.base);
}

static bool serve_refused(struct network *network, const Berth__Gateway__Ask *ask) {
    const Berth__Decision *decision = ask->refused;
    struct host host;
    if (!host_parse(decision->host, strlen(decision->host), &host) || decision->port > UINT16_MAX)
        return false;
    AUTO_FREE char *reason = text_printable(decision->reason);
    decision_record(&network->budget, network->sandbox_id.text, host.text, (int)decision->port, false,
                    reason);
    return true;
}

bool errand_start(struct network *network, const Berth__Gateway__Ask *ask) {
    static bool (*const SERVERS[])(struct network *, const Berth__Gateway__Ask *) = {
        [BERTH__GATEWAY__ASK__KIND_LOOK_UP] = serve_look_up,
        [BERTH__GATEWAY__ASK__KIND_DIAL] = serve_dial,
        [BERTH__GATEWAY__ASK__KIND_CERTIFY] = serve_certify,
        [BERTH__GATEWAY__ASK__KIND_BINDINGS] = serve_bindings,
        [BERTH__GATEWAY__ASK__KIND_LEASE] = serve_lease,
        [BERTH__GATEWAY__ASK__KIND_REFUSED] = serve_refused,
    };
    const struct errand *errand;
    size_t count;
    DL_COUNT(network->errands, errand, count);
    return (count < ASKS_MAX || ask->kind_case == BERTH__GATEWAY__ASK__KIND_REFUSED) &&
           (size_t)ask->kind_case < COUNT(SERVERS) && SERVERS[ask->kind_case] &&
           SERVERS[ask->kind_case](network, ask);
}
