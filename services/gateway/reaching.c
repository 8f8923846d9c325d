/* The errands that look a name up, or connect to a host. */
#include "dial.h"
#include "errands.h"
#include "host/reach.h"
#include "model/wire_error.h"
#include "network/link.h"
#include "json/network.h"

struct reaching {
    struct errand errand;
    struct host host;
    struct question question;
};

static void record(const struct reaching *reaching, bool allowed, const char *reason) {
    struct network *network = reaching->errand.network;
    if (network)
        decision_record(&network->budget, network->sandbox_id.text, reaching->host.text,
                        reaching->question.port, allowed, reason);
}

static int judge(struct rulebook book, struct question question, struct verdict verdict, struct error *err) {
    AUTO_FREE char *reason = verdict.allowed ? NULL : verdict_explain(book, question, verdict);
    return reason ? error_set(err, ERR_FORBIDDEN, "%s", reason) : 0;
}

static int screen(void *arg, const struct address *address, struct error *err) {
    const struct reaching *reaching = arg;
    if (!reaching->errand.network)
        return error_set(err, -ECANCELED, "nobody waits for it");
    struct rulebook book = rulebook_for(reaching->errand.network->policy);
    struct question question = reaching->question;
    int r = judge(book, question, rules_decide(book, question), err);
    if (r < 0 || !address)
        return r;
    struct host peer = host_from_address(*address);
    question.host = &peer;
    return judge(book, question, rules_screen(book, question), err)
               ?: reach_check(*address, question.port, err);
}

static void record_outcome(const struct reaching *reaching, const struct error *err) {
    if (!reaching->errand.network || (err && err->code == ERR_FORBIDDEN)) {
        record(reaching, false, err ? err->message : "");
        return;
    }
    struct rulebook book = rulebook_for(reaching->errand.network->policy);
    struct verdict verdict = rules_decide(book, reaching->question);
    AUTO_FREE char *ground = verdict_explain(book, reaching->question, verdict);
    AUTO_FREE char *reason =
        xasprintf("%s%s%s", ground, err ? ", but it failed: " : "", err ? err->message : "");
    record(reaching, verdict.allowed, reason);
}

static void on_resolved(void *arg, const struct addresses *addresses, const struct error *failure) {
    struct reaching *reaching = arg;
    struct addresses passed = {0};
    struct error refusal = {ERR_NOT_FOUND, "the name has no address"};
    for (size_t i = 0; i < addresses->count; i++)
        if (screen(reaching, &addresses->items[i], &refusal) == 0)
            passed.items[passed.count++] = addresses->items[i];
    /* A proxy may know names that this host does not. */
    const struct error *err = failure ? (dial_has_proxy() ? NULL : failure) : passed.count ? NULL : &refusal;
    record_outcome(reaching, err);
    errand_finish(
        &reaching->errand,
        (Berth__Gateway__Answer){.addresses = pb_bytes(passed.items, passed.count * sizeof *passed.items)},
        -1, err);
}

static void on_dialled(void *arg, int socket, const struct address *peer, const struct error *err) {
    struct reaching *reaching = arg;
    AUTO_CLOSE int fd = socket;
    record_outcome(reaching, err);
    errand_finish(&reaching->errand,
                  (Berth__Gateway__Answer){.addresses = pb_bytes(peer, peer ? sizeof *peer : 0)}, fd, err);
}

/* Returns NULL if it has been refused. */
static struct reaching *begin_reaching(struct reaching *reaching, const struct host *host, int port,
                                       enum way way) {
    struct error err;
    reaching->host = *host;
    reaching->question = (struct question){&reaching->host, port, way};
    if (screen(reaching, NULL, &err) == 0)
        return reaching;
    record_outcome(reaching, &err);
    errand_finish(&reaching->errand, (Berth__Gateway__Answer){0}, -1, &err);
    return NULL;
}

bool serve_look_up(struct network *network, const Berth__Gateway__Ask *ask) {
    struct host host;
    if (!host_parse(ask->look_up, strlen(ask->look_up), &host))
        return false;
    struct reaching *reaching =
        begin_reaching(errand_new(network, ask, sizeof(struct reaching)), &host, DNS_PORT, WAY_LOOKUP);
    if (reaching)
        resolve(&host, on_resolved, reaching);
    return true;
}

bool serve_dial(struct network *network, const Berth__Gateway__Ask *ask) {
    const Berth__Gateway__Dial *asked = ask->dial;
    struct dial_order order = {.port = (int)asked->port, .screen = screen, .done = on_dialled};
    if (!host_parse(asked->host, strlen(asked->host), &order.host) || asked->port > UINT16_MAX ||
        asked->way < WAY_HTTP || asked->way > WAY_TCP || asked->preferred.len != sizeof order.preferred)
        return false;
    memcpy(&order.preferred, asked->preferred.data, sizeof order.preferred);
    if ((order.ctx = begin_reaching(errand_new(network, ask, sizeof(struct reaching)), &order.host,
                                    order.port, asked->way)))
        dial(&order);
    return true;
}
