/*
 * A guest's TCP connection, and the one connection to an origin that serves it. It leads to one host for
 * life.
 *
 * A protocol moves bytes between the two ends. opening.h is the first; it finds out which comes next.
 */
#pragma once

#include "ask.h"
#include "end.h"

struct connection;

struct protocol {
    /* Returns whether it has changed anything. It runs again until it has not. */
    bool (*step)(struct connection *connection);
    /* Whether the policy still allows the requests that are under way. May be NULL. */
    bool (*permitted)(const struct connection *connection);
    /* Releases what the state holds. May be NULL. */
    task_fn *done;
};

enum {
    SPEAKS_HTTP1 = 1,
    SPEAKS_HTTP2 = 2
};

struct connection {
    struct end guest, origin;
    /* Where the guest sent it. */
    struct address aimed_at;
    int port;
    /* Where it leads, and how; the text is empty until that is known. */
    struct host host;
    enum way way;
    /* The gateway has opened its TLS, and offers the origin these. */
    bool secure;
    unsigned speaks;
    /* Of the request that made it a WebSocket, which the policy must go on allowing. */
    char *websocket_path;
    /* What the HTTP/1 request that is under way has been given, or that one. */
    struct injection *injection;

    bool dialled;
    struct ask *dial;
    /* The origin's address; the text is empty until there is one, and if only a proxy knows it. */
    struct host peer;
    /* Why there will be no origin. */
    struct error trouble;

    const struct protocol *protocol;
    void *state;
    bool aborted;
    enum ending ending;
    /* The second times the origin's handshake, and at the end the lingering. */
    struct watch deadline, timer, turn;
    struct connection *prev, *next;
};

/* Takes the socket over. The caller gives it a protocol, and then calls connection_pump(). */
struct connection *connection_new(int fd, struct address aimed_at, int port);
/* Gives it as long again as a new one has before it is reset. */
void connection_renew(struct connection *connection);
/* Does all that can be done now. It may free the connection, so it is never called from a step. */
task_fn connection_pump;
size_t connections_count(void);
void connections_pump(void);
/* Resets those that the policy does not allow. */
void connections_review(void);

/* These free the protocol's state, so a step returns at once with their result. */
/* The new state is zeroed. */
bool connection_become(struct connection *connection, const struct protocol *protocol, size_t state_size);
/* Passes bytes both ways, as they are. */
bool connection_splice(struct connection *connection);
/* Delivers what the guest is still owed, and then ends its stream in that way. */
bool connection_finish(struct connection *connection, enum ending ending);
bool connection_abort(struct connection *connection);

/* To `host`, once. */
void connection_dial(struct connection *connection);
bool connection_has_origin(const struct connection *connection);
