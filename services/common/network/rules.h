/* What a network policy allows. Pure. Policies must have passed network/check.h. */
#pragma once

#include "network.pb-c.h"
#include "network/dns.h"
#include "network/host.h"

#define PROTOCOL(name) BERTH__PROTOCOL__PROTOCOL_##name

enum way {
    /* Looking a name up. It has no port. */
    WAY_LOOKUP,
    /* The gateway reads each request. */
    WAY_HTTP,
    /* TLS that the gateway does not open. */
    WAY_SEALED,
    WAY_TCP,
};

struct question {
    const struct host *host;
    int port;
    enum way way;
    /* Of a request. Without them, WAY_HTTP asks whether any request could be allowed. */
    const char *method, *path;
};

enum ground {
    GROUND_DEFAULT,
    GROUND_RULE,
    GROUND_OPERATOR,
    /* The policy names a set that the operator lacks, and allows nothing. */
    GROUND_UNKNOWN_SET,
};

struct verdict {
    bool allowed;
    enum ground ground;
    /* Borrowed; NULL for the default. */
    const Berth__Rule *rule;
};

struct rulebook {
    const Berth__NetworkPolicy *policy;
    const Berth__OperatorPolicy *limits;
};

/* An address that is not public is never allowed by default. */
struct verdict rules_decide(struct rulebook book, struct question question);
/* By the deny rules alone: for an address that an allowed name has. */
struct verdict rules_screen(struct rulebook book, struct question question);
/*
 * The host whose rules decide on a look-up. It is the name itself, except that the SRV records of a
 * well-known service, such as "_mongodb._tcp.HOST", go with HOST unless a rule covers the whole name.
 */
struct host rules_lookup_subject(struct rulebook book, const struct host *name, enum dns_type type);
/* Whether TLS to that host is passed on unopened. No exemption lifts a rule's methods or path. */
bool rules_exempt(struct rulebook book, const struct host *host, int port);

/* The exact names that may be reached by TCP on that port, as far as there is room. Returns their count. */
size_t rules_tcp_names(struct rulebook book, int port, const char **names, size_t room);
/* Whether a rule allows HTTP to any host on that port. */
bool rules_expect_http(struct rulebook book, int port);

/* The first rule that names a set which the operator lacks, or NULL. */
const Berth__Rule *rules_find_unknown_set(struct rulebook book);
