/* Requests from other services. Each is served in a transaction, which commits also if the request is
 * refused. */
#pragma once

#include "base/id.h"
#include "base/text.h"
#include "bus/bus.h"
#include "db/db.h"

#define CREDENTIAL_GROUP "credential"

struct request {
    /* The end of its subject, which the bus has checked: a node's id, or from the edge an organization's. */
    struct id sender;
    void *message;
    /* For the service to set, with pb_copy(). Without one, or on failure, the answer is a Refused. */
    ProtobufCMessage *reply;
    /* For it to set: rows of a node_id and its sandbox_ids, with spaces between. The answer waits for those
     * nodes' gateways. */
    PGresult *stale;
};

struct request_kind {
    const ProtobufCMessageDescriptor *type;
    int (*serve)(struct db *db, struct request *request, struct error *err);
};

int requests_serve(const char *subject, const struct request_kind *kind, struct error *err);
