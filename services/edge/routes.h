/* All that the API serves. schemas/openapi.yaml describes the same routes. */
#pragma once

#include "call.h"

enum route_flag {
    /* Needs no key. */
    ROUTE_PUBLIC = 1 << 0,
    /* A token for the thing in the path serves as well as a key. */
    ROUTE_TOKEN = 1 << 1,
    /* The sandbox must be running; one that is on its way there is waited for, and one that sleeps is woken.
     */
    ROUTE_GUEST = 1 << 2,
    /* The handler reads the body itself. */
    ROUTE_RAW_BODY = 1 << 3,
    /* The JSON body may carry a command's input. */
    ROUTE_LARGE_BODY = 1 << 4,
    /* A POST that changes nothing. */
    ROUTE_READS = 1 << 5,
    /* It leads into a port: an opened one needs no credential, and the query is the guest's own. */
    ROUTE_PORT = 1 << 6,
    /* Without a credential the handler is called all the same, and gets one later. */
    ROUTE_LATE_TOKEN = 1 << 7,
    /* It is no activity, and wakes nothing. */
    ROUTE_PASSIVE = 1 << 8,
    /* The sandbox may be in any state but deleted. */
    ROUTE_UNDELETED = 1 << 9,
    /* Its body holds a secret. */
    ROUTE_SECRET = 1 << 10,
    /* E2B's. It takes the sandbox's access token, and no key. */
    ROUTE_ENVD = 1 << 11,
    /* A signed URL serves as well. */
    ROUTE_SIGNED = 1 << 12,
    /* A streaming call of the Connect protocol, whose body is framed. */
    ROUTE_FRAMED = 1 << 13,
    /* It can change something, whatever its method says. */
    ROUTE_WRITES = 1 << 14,
    /* It needs the role admin; and that of the default organization. */
    ROUTE_ADMIN = 1 << 15,
    ROUTE_OPERATOR = 1 << 16,
};

struct route {
    /* "*" is any. */
    const char *method;
    /* With {sandbox}, {process}, {operation}, {snapshot}, {credential}, {build}, {organization}, {key},
     * {node} and {port}. A final "*" takes any rest, and a final {template} one part. */
    const char *pattern;
    call_fn *handler;
    unsigned flags;
};

/* The route of a request for a port that is not named by its path. */
const struct route *route_of_ports(void);

/* Sets the call's route and path fields. -EOPNOTSUPP if only the method is wrong. */
int route_find(struct call *call, struct error *err);
