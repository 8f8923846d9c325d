#include "opening.h"

#include "base/text.h"
#include "http1.h"
#include "http2.h"
#include "names.h"
#include "sniff.h"
#include "tls.h"

enum {
    CANDIDATES_MAX = 8,
    /* Off the web's ports, a silent client may be waiting for the server to speak. It gets longer if a rule
     * has HTTP there. */
    SILENCE_MS = 1000,
    LONG_SILENCE_MS = 10000
};

struct opening {
    /* Looking up the names of TCP rules, for an address that the guest had from an earlier worker. */
    struct ask *ask;
    size_t relearned;
    char name[HOST_NAME_LENGTH_MAX + 1];
    bool listens, is_silent;
    struct watch silence;
    size_t sniffed;
};

struct route {
    struct host host;
    struct verdict verdict;
};

static bool is_web_port(int port) {
    return port == 80 || port == 443;
}

/* A rule that denies any of the address's names wins; then one that allows any; then the default. */
static struct route find_route(const struct connection *connection) {
    struct host hosts[CANDIDATES_MAX + 1];
    size_t names = names_at(connection->aimed_at, hosts, CANDIDATES_MAX);
    hosts[names] = host_from_address(connection->aimed_at);
    struct route best = {0};
    for (size_t i = 0; i <= names; i++) {
        struct verdict verdict =
            rules_decide(worker_rulebook(), (struct question){&hosts[i], connection->port, WAY_TCP});
        if (i == 0 || (verdict.rule && (!best.verdict.rule || (best.verdict.allowed && !verdict.allowed))))
            best = (struct route){hosts[i], verdict};
    }
    return best;
}

static bool splice(struct connection *connection, const struct host *host, enum way way) {
    connection->host = *host;
    connection->way = way;
    return connection_splice(connection);
}

static bool splice_or_refuse(struct connection *connection) {
    struct route route = find_route(connection);
    if (route.verdict.allowed)
        return splice(connection, &route.host, WAY_TCP);
    note_verdict((struct question){&route.host, connection->port, WAY_TCP}, route.verdict);
    return connection_abort(connection);
}

/* ---- TLS ---- */

static bool step_securing(struct connection *connection) {
    struct error err;
    int ready = tls_can_sign(&err);
    if (ready < 0)
        note_refusal(connection->host.text, connection->port, err.message);
    if (ready < 0 || connection->guest.broken)
        return connection_abort(connection);
    bool has_origin = connection_has_origin(connection);
    if (!ready || (connection->dialled && !has_origin && connection->trouble.code == 0))
        return false;
    unsigned offered = connection->speaks,
             agreed = has_origin ? tls_speaks(connection->origin.tls) : SPEAKS_HTTP1;
    if (offered == SPEAKS_HTTP2 && agreed != SPEAKS_HTTP2) {
        agreed = SPEAKS_HTTP2;
        if (has_origin) {
            error_set(&connection->trouble, -EPROTO, "it does not speak HTTP/2");
            end_close(&connection->origin);
        }
    }
    connection->speaks = offered & agreed;
    end_start_tls(&connection->guest, tls_for_guest(&connection->host, connection->speaks));
    return agreed == SPEAKS_HTTP2 ? http2_start(connection) : http1_start(connection);
}

/* A name that is refused gets a certificate all the same, so that its client can be told why. */
static bool take_hello(struct connection *connection, const struct hello *hello) {
    static const struct protocol SECURING = {step_securing};
    struct host host = *hello->host.text ? hello->host : host_from_address(connection->aimed_at);
    struct question question = {&host, connection->port, WAY_HTTP};
    struct verdict verdict = rules_decide(worker_rulebook(), question);
    if (rules_exempt(worker_rulebook(), &host, connection->port))
        return splice(connection, &host, WAY_SEALED);
    if (!verdict.allowed && (verdict.rule || *hello->host.text))
        note_verdict(question, verdict);
    if (!*hello->host.text && !verdict.allowed)
        return verdict.rule ? connection_abort(connection) : splice_or_refuse(connection);
    if (hello->offers_other && !hello->speaks) {
        question.way = WAY_TCP;
        if ((verdict = rules_decide(worker_rulebook(), question)).allowed)
            return splice(connection, &host, WAY_TCP);
        note_verdict(question, verdict);
        return connection_abort(connection);
    }
    connection->host = host;
    connection->secure = true;
    connection->speaks = hello->speaks;
    if (verdict.allowed)
        connection_dial(connection);
    return connection_become(connection, &SECURING, 0);
}

/* ---- The first bytes ---- */

static bool listen_to_client(struct connection *connection, struct opening *opening) {
    struct end *guest = &connection->guest;
    size_t size = evbuffer_get_length(guest->in);
    struct hello hello;
    bool grown = TAKE_AS(opening->sniffed, size) != size;
    switch (grown ? sniff(evbuffer_pullup(guest->in, -1), size, &hello) : SNIFFED_TOO_LITTLE) {
    case SNIFFED_TLS:
        return take_hello(connection, &hello);
    case SNIFFED_HTTP1:
        return http1_start(connection);
    case SNIFFED_HTTP2:
        return http2_start(connection);
    case SNIFFED_TOO_LITTLE:
        if (!guest->ended && (!opening->is_silent || size > 0))
            return false;
        /* A client that has only tried whether the port answers. */
        if (size == 0 && is_web_port(connection->port))
            return connection_abort(connection);
        return splice_or_refuse(connection);
    default:
        return splice_or_refuse(connection);
    }
}

static void on_silence(void *arg) {
    struct connection *connection = arg;
    ((struct opening *)connection->state)->is_silent = true;
    connection_pump(connection);
}

static void on_relearned(void *arg, const Berth__Gateway__Answer *answer, int *fd, const struct error *err) {
    struct connection *connection = arg;
    if (!err)
        (void)names_learn(((struct opening *)connection->state)->name, answer);
    connection_pump(connection);
}

static bool step(struct connection *connection) {
    struct opening *opening = connection->state;
    if (opening->listens)
        return listen_to_client(connection, opening);
    if (opening->ask)
        return false;
    struct route route = find_route(connection);
    if (route.verdict.allowed && (route.verdict.rule || !is_web_port(connection->port)))
        return splice(connection, &route.host, WAY_TCP);
    const char *names[CANDIDATES_MAX];
    if (!route.verdict.rule &&
        opening->relearned < rules_tcp_names(worker_rulebook(), connection->port, names, COUNT(names))) {
        FORMAT(opening->name, "%s", names[opening->relearned++]);
        ask_send(&opening->ask, GATEWAY_ASK(LOOK_UP, look_up, opening->name), on_relearned, connection);
        return false;
    }
    if (!is_web_port(connection->port))
        watch_after(&opening->silence,
                    rules_expect_http(worker_rulebook(), connection->port) ? LONG_SILENCE_MS : SILENCE_MS,
                    on_silence, connection);
    return opening->listens = true;
}

static void done(void *arg) {
    struct opening *opening = arg;
    ask_cancel(&opening->ask);
    watch_stop(&opening->silence);
}

void opening_start(struct connection *connection) {
    static const struct protocol OPENING = {step, .done = done};
    connection->way = WAY_HTTP;
    connection_become(connection, &OPENING, sizeof(struct opening));
}
