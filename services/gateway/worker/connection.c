#include "connection.h"

#include <openssl/err.h>
#include <utlist.h>

#include "base/pb.h"
#include "inject.h"
#include "model/wire_error.h"
#include "settings/settings.h"
#include "tls.h"

enum {
    /* Until the first request, or the first byte that is spliced; and from one DNS query to the next. */
    OPENING_MS = 60000,
    HANDSHAKE_MS = 15000,
    DELIVERY_MS = 300000,
    /* Closing with unread input would reset the connection, and could take the answer with it. */
    LINGER_MS = 2000,
    RESET_MS = 50,
    /* In one turn, so that a fast stream starves no other. */
    ROUNDS_MAX = 16,
};

static struct connection *connections;
static size_t count;
static struct meter from_guest, from_origins;

static void on_deadline(void *connection) {
    connection_abort(connection);
    connection_pump(connection);
}

void connection_renew(struct connection *connection) {
    watch_after(&connection->deadline, OPENING_MS, on_deadline, connection);
}

struct connection *connection_new(int fd, struct address aimed_at, int port) {
    from_guest.bytes_per_s = from_origins.bytes_per_s = setting_int("gateway.kib_per_s") * (int64_t)KIB;
    struct connection *connection = NEW(struct connection);
    *connection = (struct connection){.aimed_at = aimed_at, .port = port};
    end_init(&connection->guest, &from_guest, connection_pump, connection);
    end_init(&connection->origin, &from_origins, connection_pump, connection);
    end_attach(&connection->guest, fd);
    connection_renew(connection);
    DL_APPEND(connections, connection);
    count++;
    return connection;
}

size_t connections_count(void) {
    return count;
}

bool connection_become(struct connection *connection, const struct protocol *protocol, size_t state_size) {
    if (connection->protocol && connection->protocol->done)
        connection->protocol->done(connection->state);
    free(connection->state);
    connection->protocol = protocol;
    connection->state = state_size ? xcalloc(1, state_size) : NULL;
    return true;
}

static void drop_origin(struct connection *connection) {
    ask_cancel(&connection->dial);
    watch_stop(&connection->timer);
    end_close(&connection->origin);
}

static void connection_free(struct connection *connection) {
    DL_DELETE(connections, connection);
    count--;
    connection_become(connection, NULL, 0);
    drop_origin(connection);
    watch_stop(&connection->deadline);
    end_done(&connection->guest);
    end_done(&connection->origin);
    watch_stop(&connection->turn);
    injection_free(connection->injection);
    free(connection->websocket_path);
    free(connection);
}

bool connection_abort(struct connection *connection) {
    const struct linger reset = {.l_onoff = 1};
    (void)setsockopt(connection->guest.fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    (void)setsockopt(connection->origin.fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    return connection->aborted = true;
}

/* ---- The origin ---- */

static void on_handshake_overdue(void *arg) {
    struct connection *connection = arg;
    if (!connection->origin.handshaking)
        return;
    error_set(&connection->trouble, -ETIMEDOUT, "it did not finish the TLS handshake in time");
    drop_origin(connection);
    connection_pump(connection);
}

static bool is_permitted(const struct connection *connection) {
    struct question question = {&connection->host, connection->port, connection->way,
                                connection->websocket_path ? "GET" : NULL, connection->websocket_path};
    struct verdict verdict = rules_decide(worker_rulebook(), question);
    if (verdict.allowed && *connection->peer.text) {
        question.host = &connection->peer;
        verdict = rules_screen(worker_rulebook(), question);
    }
    if (!verdict.allowed)
        note_verdict(question, verdict);
    return verdict.allowed && injection_permitted(connection->injection) &&
           (connection->way != WAY_SEALED ||
            rules_exempt(worker_rulebook(), &connection->host, connection->port)) &&
           (!connection->protocol->permitted || connection->protocol->permitted(connection));
}

static void on_dialled(void *arg, const Berth__Gateway__Answer *answer, int *fd, const struct error *err) {
    struct connection *connection = arg;
    struct address peer;
    if (err) {
        connection->trouble = *err;
        drop_origin(connection);
        connection_pump(connection);
        return;
    }
    if (answer->addresses.len == sizeof peer) {
        memcpy(&peer, answer->addresses.data, sizeof peer);
        connection->peer = host_from_address(peer);
    }
    end_attach(&connection->origin, TAKE_FD(*fd));
    /* The policy may have changed since the gateway looked. */
    if (!is_permitted(connection)) {
        connection_abort(connection);
    } else if (connection->secure) {
        end_start_tls(&connection->origin, tls_for_origin(&connection->host, connection->speaks));
        watch_after(&connection->timer, HANDSHAKE_MS, on_handshake_overdue, connection);
    }
    connection_pump(connection);
}

void connection_dial(struct connection *connection) {
    if (TAKE_AS(connection->dialled, true))
        return;
    Berth__Gateway__Dial dial = BERTH__GATEWAY__DIAL__INIT;
    dial.host = connection->host.text;
    dial.port = connection->port;
    dial.way = connection->way;
    dial.preferred = pb_bytes(&connection->aimed_at, sizeof connection->aimed_at);
    ask_send(&connection->dial, GATEWAY_ASK(DIAL, dial, &dial), on_dialled, connection);
}

bool connection_has_origin(const struct connection *connection) {
    return connection->origin.fd >= 0 && !connection->origin.handshaking;
}

static void check_handshakes(struct connection *connection) {
    const struct end *guest = &connection->guest, *origin = &connection->origin;
    if (origin->handshaking && origin->broken) {
        if (tls_explain(origin->tls, origin->failure, &connection->trouble) == -EKEYREJECTED)
            note_refusal(connection->host.text, connection->port, connection->trouble.message);
        drop_origin(connection);
    }
    if (!guest->handshaking || !guest->broken)
        return;
    if (ERR_GET_REASON(guest->failure) >= SSL_AD_REASON_OFFSET)
        note_refusal(
            connection->host.text, connection->port,
            "the client refused the gateway's certificate; have it trust the system's roots, or add the "
            "name to tls_interception_exemptions");
    connection_abort(connection);
}

/* ---- Running ---- */

void connection_pump(void *arg) {
    struct connection *connection = arg;
    bool changed = true;
    for (int round = 0; changed && !connection->aborted && round < ROUNDS_MAX; round++) {
        changed = end_read(&connection->guest);
        changed |= end_read(&connection->origin);
        check_handshakes(connection);
        changed |= !connection->aborted && connection->protocol->step(connection);
        changed |= !connection->aborted && end_write(&connection->origin);
        changed |= !connection->aborted && end_write(&connection->guest);
    }
    if (connection->aborted) {
        connection_free(connection);
        return;
    }
    if (changed)
        watch_after(&connection->turn, 0, connection_pump, connection);
    end_wait(&connection->guest);
    end_wait(&connection->origin);
}

void connections_pump(void) {
    struct connection *connection, *next;
    DL_FOREACH_SAFE (connections, connection, next)
        connection_pump(connection);
}

void connections_review(void) {
    struct connection *connection, *next;
    DL_FOREACH_SAFE (connections, connection, next)
        if (connection->dialled && !is_permitted(connection))
            on_deadline(connection);
}

/* ---- The two protocols that know nothing of the bytes ---- */

static bool ends_with_reset(const struct connection *connection) {
    return connection->ending == ENDING_CUT && !connection->guest.shut;
}

static void on_lingered(void *arg) {
    struct connection *connection = arg;
    if (end_has_delivered(&connection->guest))
        connection->aborted = !ends_with_reset(connection) || connection_abort(connection);
    connection_pump(connection);
}

static bool step_finishing(struct connection *connection) {
    struct end *guest = &connection->guest;
    size_t unread = evbuffer_get_length(guest->in);
    bool resets = ends_with_reset(connection);
    (void)evbuffer_drain(guest->in, unread);
    if (!resets)
        (void)end_shut(guest, connection->ending == ENDING_CLEAN);
    if ((resets ? !evbuffer_get_length(guest->out) : guest->shut) && !watch_active(&connection->timer))
        watch_after(&connection->timer, resets ? RESET_MS : LINGER_MS, on_lingered, connection);
    connection->aborted |= guest->shut && guest->ended;
    return unread;
}

bool connection_finish(struct connection *connection, enum ending ending) {
    static const struct protocol FINISHING = {step_finishing};
    connection->ending = ending;
    drop_origin(connection);
    watch_after(&connection->deadline, DELIVERY_MS, on_deadline, connection);
    return connection_become(connection, &FINISHING, 0);
}

static bool pass(struct end *from, struct end *to, struct mask *mask) {
    size_t size = evbuffer_get_length(from->in);
    if (size == 0 || !end_has_room(to))
        return false;
    if (mask)
        mask_feed(mask, evbuffer_pullup(from->in, -1), size, to->out);
    else if (size < END_SMALL_READ)
        (void)evbuffer_add(to->out, evbuffer_pullup(from->in, -1), size);
    else
        (void)evbuffer_add_buffer(to->out, from->in);
    return evbuffer_drain(from->in, size) == 0;
}

static bool step_splicing(struct connection *connection) {
    struct end *guest = &connection->guest, *origin = &connection->origin;
    struct mask *mask = connection->injection ? &connection->injection->mask : NULL;
    if (connection->trouble.code < 0)
        return connection_abort(connection);
    if (!connection_has_origin(connection))
        return false;
    if (!guest->broken)
        watch_stop(&connection->deadline);
    else if (!watch_active(&connection->deadline))
        watch_after(&connection->deadline, DELIVERY_MS, on_deadline, connection);
    bool changed = pass(guest, origin, NULL);
    changed |= pass(origin, guest, mask);
    changed |= end_is_drained(guest) && end_shut(origin, !guest->broken);
    /* A mask holds nothing between two WebSocket messages, so this stream has ended inside one. */
    if (end_is_drained(origin) && mask && mask_is_holding(mask))
        return connection_finish(connection, ENDING_CUT);
    if (end_is_drained(origin) && !origin->broken)
        changed |= end_shut(guest, true);
    /* Each direction is over once its reader has been told so, or has gone. */
    if (origin->shut && (end_is_drained(origin) || guest->broken))
        return connection_finish(connection, end_ending(origin));
    return changed;
}

bool connection_splice(struct connection *connection) {
    static const struct protocol SPLICING = {step_splicing};
    connection_dial(connection);
    return connection_become(connection, &SPLICING, 0);
}
