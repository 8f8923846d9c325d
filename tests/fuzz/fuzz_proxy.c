/*
 * A worker's HTTP/1 and HTTP/2, between ends that have no sockets. The input is cut at each 0xfe, and the
 * parts come from the guest and the origin by turns. Only GET and POST to example.com are allowed.
 */
#include <llhttp.h>

#include "fuzz.h"
#include "services/gateway/worker/http1.h"
#include "services/gateway/worker/http2.h"
#include "json/network.h"

#define SETTINGS_FRAME "\0\0\0\4\0\0\0\0\0"
#define PREFACE "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" SETTINGS_FRAME

/* These stand in for the worker's socket to the gateway. */
struct rulebook worker_rulebook(void) {
    static Berth__Rule rule = BERTH__RULE__INIT, *rules[] = {&rule};
    static Berth__NetworkPolicy policy = BERTH__NETWORK_POLICY__INIT;
    static const Berth__OperatorPolicy LIMITS = BERTH__OPERATOR_POLICY__INIT;
    static char *methods[] = {"GET", "POST"};
    rule.domain = "example.com";
    rule.methods = methods;
    rule.n_methods = COUNT(methods);
    policy.allow = rules;
    policy.n_allow = 1;
    return (struct rulebook){&policy, &LIMITS};
}

void ask_send(struct ask **handle, Berth__Gateway__Ask *message, answer_fn *fn, void *ctx) {
    assert(streq(message->dial->host, "example.com"));
}

void ask_cancel(struct ask **handle) {
}

void note_refusal(const char *host, int port, const char *reason) {
    assert(host_parse(host, strlen(host), &(struct host){0}));
}

void note_verdict(struct question question, struct verdict verdict) {
}

static int check_request(llhttp_t *parser) {
    assert(parser->method == HTTP_GET || parser->method == HTTP_POST);
    return 0;
}

/* What an origin is sent must parse, and hold only requests that were allowed. */
static void check_sent(struct evbuffer *sent) {
    static const llhttp_settings_t SETTINGS = {.on_headers_complete = check_request};
    llhttp_t parser;
    llhttp_init(&parser, HTTP_REQUEST, &SETTINGS);
    const char *data = (const char *)evbuffer_pullup(sent, -1);
    llhttp_errno_t result = data ? llhttp_execute(&parser, data, evbuffer_get_length(sent)) : HPE_OK;
    assert(result == HPE_OK || result == HPE_PAUSED_UPGRADE);
}

static void run(struct connection *connection, struct end *from, const void *data, size_t size,
                size_t piece) {
    for (size_t at = 0; at < size && !connection->aborted; at += MIN(piece, size - at)) {
        (void)evbuffer_add(from->in, (const char *)data + at, MIN(piece, size - at));
        while (!connection->aborted && connection->protocol->step(connection))
            continue;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    size_t piece = take_piece_size(&data, &size);
    bool second = size > 0 && *data < 'A';
    struct connection *connection = connection_new(-1, address_from_v4("\xcb\0\x71\x09"), 80);
    struct end *ends[] = {&connection->guest, &connection->origin};
    (second ? http2_start : http1_start)(connection);
    if (second) {
        run(connection, ends[0], PREFACE, sizeof PREFACE - 1, SIZE_MAX);
        run(connection, ends[1], SETTINGS_FRAME, sizeof SETTINGS_FRAME - 1, SIZE_MAX);
    }
    for (size_t at = 0, turn = 0, length; at < size; at += length + 1, turn++) {
        length = (const uint8_t *)(memchr(data + at, 0xfe, size - at) ?: data + size) - (data + at);
        run(connection, ends[turn % 2], data + at, length, piece);
    }
    if (!second)
        check_sent(connection->origin.out);
    connection->origin.ended = true;
    while (!connection->aborted && connection->protocol->step(connection))
        continue;
    connection_abort(connection);
    connection_pump(connection);
    return 0;
}
