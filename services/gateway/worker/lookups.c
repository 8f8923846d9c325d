#include "lookups.h"

#include "dns.h"
#include "model/wire_error.h"
#include "names.h"
#include "network/link.h"

enum {
    /* Half of what the gateway takes, so that slow names hold up no connection. */
    LOOKUPS_MAX = ASKS_MAX / 2,
    QUERY_MAX = 4096
};

struct lookup {
    struct dns_query query;
    struct ask *ask;
    /* It came over a connection, and is that one's state; or from this address. */
    struct connection *connection;
    int fd;
    struct sockaddr_in client;
};

static size_t waiting;

size_t lookups_count(void) {
    return waiting;
}

static void reply(const struct lookup *lookup, enum dns_code code, const struct bytes *records,
                  size_t count) {
    AUTO_BUFFER struct evbuffer *message = checked(evbuffer_new());
    dns_write(&lookup->query, code, records, count, lookup->connection ? UINT16_MAX : DNS_DATAGRAM_MAX,
              message);
    size_t size = evbuffer_get_length(message);
    if (lookup->connection) {
        (void)evbuffer_add(lookup->connection->guest.out, &(uint16_t){htons(size)}, sizeof(uint16_t));
        (void)evbuffer_add(lookup->connection->guest.out, evbuffer_pullup(message, -1), size);
    } else {
        (void)sendto(lookup->fd, evbuffer_pullup(message, -1), size, 0,
                     (const struct sockaddr *)&lookup->client, sizeof lookup->client);
    }
}

static void reply_with_addresses(const struct lookup *lookup, const Berth__Gateway__Answer *answer) {
    struct given given = names_learn(lookup->query.host.text, answer);
    struct bytes records[NAME_ADDRESSES_MAX];
    for (size_t i = 0; i < given.count; i++)
        records[i] = (struct bytes){given.items[i].bytes + ADDRESS_V4_AT, sizeof(struct in_addr)};
    reply(lookup, DNS_OK, records, given.count);
}

static void reply_with_records(const struct lookup *lookup, const Berth__Gateway__Answer *answer) {
    struct bytes records[DNS_RECORDS_MAX];
    assert(answer->n_records <= COUNT(records));
    for (size_t i = 0; i < answer->n_records; i++)
        records[i] = (struct bytes){answer->records[i].data, answer->records[i].len};
    reply(lookup, DNS_OK, records, answer->n_records);
}

static void on_looked_up(void *arg, const Berth__Gateway__Answer *answer, int *fd, const struct error *err) {
    struct lookup *lookup = arg;
    waiting--;
    if (err)
        reply(lookup,
              err->code == ERR_NOT_FOUND   ? DNS_NO_SUCH_NAME
              : err->code == ERR_FORBIDDEN ? DNS_REFUSED
                                           : DNS_FAILED,
              NULL, 0);
    else if (lookup->query.type == DNS_TYPE_A)
        reply_with_addresses(lookup, answer);
    else
        reply_with_records(lookup, answer);
    if (lookup->connection)
        connection_pump(lookup->connection);
    else
        free(lookup);
}

/* Answers now, or leaves `ask` set. */
static void begin(struct lookup *lookup, const uint8_t *data, size_t size) {
    int code = dns_read(data, size, &lookup->query);
    unsigned type = lookup->query.type;
    if (code == DNS_OK) {
        struct host subject = rules_lookup_subject(worker_rulebook(), &lookup->query.host, type);
        struct question question = {&subject, DNS_PORT, WAY_LOOKUP};
        struct verdict verdict = rules_decide(worker_rulebook(), question);
        if (!verdict.allowed)
            note_verdict(question, verdict);
        code = !verdict.allowed ? DNS_REFUSED : waiting == LOOKUPS_MAX ? DNS_FAILED : DNS_OK;
    }
    if (code == DNS_OK && type == DNS_TYPE_A) {
        waiting++;
        ask_send(&lookup->ask, GATEWAY_ASK(LOOK_UP, look_up, lookup->query.host.text), on_looked_up, lookup);
    } else if (code == DNS_OK && (type == DNS_TYPE_SRV || type == DNS_TYPE_TXT)) {
        Berth__Gateway__RecordQuery query = BERTH__GATEWAY__RECORD_QUERY__INIT;
        query.name = lookup->query.host.text;
        query.type = type;
        waiting++;
        ask_send(&lookup->ask, GATEWAY_ASK(RECORDS, records, &query), on_looked_up, lookup);
    } else if (code >= 0) {
        reply(lookup, code, NULL, 0);
    }
}

void lookups_serve_datagram(int fd) {
    uint8_t message[DNS_DATAGRAM_MAX];
    struct lookup *lookup = NEW(struct lookup);
    lookup->fd = fd;
    ssize_t size = recvfrom(fd, message, sizeof message, 0, (struct sockaddr *)&lookup->client,
                            &(socklen_t){sizeof lookup->client});
    begin(lookup, message, MAX(size, 0));
    if (!lookup->ask)
        free(lookup);
}

static bool step(struct connection *connection) {
    struct lookup *lookup = connection->state;
    struct end *guest = &connection->guest;
    uint16_t length = 0;
    (void)evbuffer_copyout(guest->in, &length, sizeof length);
    size_t size = sizeof length + ntohs(length);
    if (lookup->ask || !end_has_room(guest))
        return false;
    if (size > QUERY_MAX)
        return connection_abort(connection);
    if (evbuffer_get_length(guest->in) < size)
        return guest->ended && connection_finish(connection, ENDING_CLEAN);
    connection_renew(connection);
    begin(lookup, evbuffer_pullup(guest->in, (ssize_t)size) + sizeof length, size - sizeof length);
    return evbuffer_drain(guest->in, size) == 0;
}

static void done(void *arg) {
    struct lookup *lookup = arg;
    waiting -= lookup->ask != NULL;
    ask_cancel(&lookup->ask);
}

void lookups_serve_stream(struct connection *connection) {
    static const struct protocol DNS = {step, .done = done};
    connection_become(connection, &DNS, sizeof(struct lookup));
    ((struct lookup *)connection->state)->connection = connection;
}
