/* The errands that look a name up, or connect to a host. */
#include "base/clock.h"
#include "dial.h"
#include "errands.h"
#include "host/reach.h"
#include "model/wire_error.h"
#include "network/link.h"
#include "records.h"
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

/* Those that the sandbox may have. `refusal` says why the last of the others is not. */
static struct addresses screen_all(struct reaching *reaching, const struct addresses *addresses,
                                   struct error *refusal) {
    struct addresses passed = {0};
    for (size_t i = 0; i < addresses->count; i++)
        if (screen(reaching, &addresses->items[i], refusal) == 0)
            passed.items[passed.count++] = addresses->items[i];
    return passed;
}

static void on_resolved(void *arg, const struct addresses *addresses, const struct error *failure) {
    struct reaching *reaching = arg;
    struct error refusal = {ERR_NOT_FOUND, "the name has no address"};
    struct addresses passed = screen_all(reaching, addresses, &refusal);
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

/*
 * ---- SRV and TXT ----
 *
 * A record is withheld if the host that it tells of has only addresses which the sandbox is refused. Or a
 * policy that allows every public host would let a guest list the services of the operator's own network.
 */

enum {
    /* A guest waits five seconds. */
    SCREEN_MS = 4000
};

struct record_lookup {
    struct reaching reaching;
    enum dns_type type;
    struct host name;
    struct records records;
    /* Those before it have been screened. */
    size_t next;
    int64_t deadline;
    struct error refusal;
};

static void answer_records(struct record_lookup *lookup, const struct error *err) {
    AUTO(records_done) struct records records = lookup->records;
    ProtobufCBinaryData kept[DNS_RECORDS_MAX];
    size_t count = 0;
    for (size_t i = 0; i < records.count; i++)
        if (records.items[i].data.size)
            kept[count++] = pb_bytes(records.items[i].data.data, records.items[i].data.size);
    if (count == 0 && records.count > 0)
        err = &lookup->refusal;
    record_outcome(&lookup->reaching, err);
    errand_finish(&lookup->reaching.errand, (Berth__Gateway__Answer){.n_records = count, .records = kept}, -1,
                  err);
}

static bool is_refused(struct record_lookup *lookup, const struct addresses *addresses) {
    return addresses->count && !screen_all(&lookup->reaching, addresses, &lookup->refusal).count;
}

/* What could not be screened is not given out. */
static void fail_records(struct record_lookup *lookup, const struct error *err) {
    records_done(&lookup->records);
    answer_records(lookup, err);
}

/* The only options that a mongodb+srv:// name may have, and such a name has no address. */
static bool is_mongodb_options(struct bytes text) {
    static const char *const OPTIONS[] = {"authSource=", "replicaSet=", "loadBalanced="};
    for (size_t i = 0; i < COUNT(OPTIONS); i++)
        if (text.size > strlen(OPTIONS[i]) && memcmp(text.data + 1, OPTIONS[i], strlen(OPTIONS[i])) == 0)
            return true;
    return false;
}

/* Nothing shows that a name without an address is public, so allowing every public host does not cover it. */
static void withhold_unless_named(struct record_lookup *lookup) {
    const struct network *network = lookup->reaching.errand.network;
    if (network &&
        rules_decide(rulebook_for(network->policy), lookup->reaching.question).ground == GROUND_RULE)
        return;
    error_set(&lookup->refusal, ERR_FORBIDDEN,
              "the name has no address, so its TXT records need a rule that names it");
    for (size_t i = 0; i < lookup->records.count; i++)
        if (!is_mongodb_options(lookup->records.items[i].data))
            bytes_done(&lookup->records.items[i].data);
}

static void on_owner_resolved(void *arg, const struct addresses *addresses, const struct error *failure) {
    struct record_lookup *lookup = arg;
    if (failure && failure->code != ERR_NOT_FOUND) {
        fail_records(lookup, failure);
    } else if (is_refused(lookup, addresses)) {
        fail_records(lookup, &lookup->refusal);
    } else {
        if (addresses->count == 0)
            withhold_unless_named(lookup);
        answer_records(lookup, NULL);
    }
}

static void screen_next_target(struct record_lookup *lookup);

static void on_target_resolved(void *arg, const struct addresses *addresses, const struct error *failure) {
    struct record_lookup *lookup = arg;
    if (clock_monotonic_ms() > lookup->deadline) {
        fail_records(lookup, &(struct error){ERR_SERVICE_UNAVAILABLE, "the name server is too slow"});
        return;
    }
    if (failure && failure->code != ERR_NOT_FOUND)
        lookup->refusal = *failure;
    if ((failure && failure->code != ERR_NOT_FOUND) || is_refused(lookup, addresses))
        bytes_done(&lookup->records.items[lookup->next].data);
    lookup->next++;
    screen_next_target(lookup);
}

/* A target that the policy does not allow is not asked about, and the guest's own look-up of it is refused.
 */
static void screen_next_target(struct record_lookup *lookup) {
    const struct network *network = lookup->reaching.errand.network;
    for (; network && lookup->next < lookup->records.count; lookup->next++) {
        const struct host *target = &lookup->records.items[lookup->next].target;
        struct question question = {target, DNS_PORT, WAY_LOOKUP};
        if (!*target->text)
            continue;
        struct rulebook book = rulebook_for(network->policy);
        struct verdict verdict = rules_decide(book, question);
        if (verdict.allowed) {
            resolve(target, on_target_resolved, lookup);
            return;
        }
        if (verdict.ground != GROUND_DEFAULT && judge(book, question, verdict, &lookup->refusal) < 0)
            bytes_done(&lookup->records.items[lookup->next].data);
    }
    answer_records(lookup, NULL);
}

static void on_records(void *arg, struct records records, const struct error *err) {
    struct record_lookup *lookup = arg;
    /* The policy may have changed meanwhile. */
    if (!err && screen(&lookup->reaching, NULL, &lookup->refusal) < 0) {
        records_done(&records);
        err = &lookup->refusal;
    }
    lookup->records = records;
    lookup->deadline = clock_monotonic_ms() + SCREEN_MS;
    if (records.count == 0)
        answer_records(lookup, err);
    else if (lookup->type == DNS_TYPE_SRV)
        screen_next_target(lookup);
    else
        resolve(&lookup->name, on_owner_resolved, lookup);
}

bool serve_records(struct network *network, const Berth__Gateway__Ask *ask) {
    const Berth__Gateway__RecordQuery *query = ask->records;
    struct host name;
    if (!host_parse(query->name, strlen(query->name), &name) || name.is_address ||
        (query->type != DNS_TYPE_SRV && query->type != DNS_TYPE_TXT))
        return false;
    struct record_lookup *lookup = errand_new(network, ask, sizeof *lookup);
    lookup->type = query->type;
    lookup->name = name;
    struct host subject = rules_lookup_subject(rulebook_for(network->policy), &name, lookup->type);
    if (begin_reaching(&lookup->reaching, &subject, DNS_PORT, WAY_LOOKUP))
        records_fetch(&name, lookup->type, on_records, lookup);
    return true;
}

/* ---- Connections ---- */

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
