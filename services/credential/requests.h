/* Requests from nodes' services. Each is served on a database worker; its subject ends in the node's id. */
#pragma once

#include "base/id.h"
#include "bus/bus.h"
#include "db/db.h"

#define CREDENTIAL_GROUP "credential"

struct node_request {
    struct id node_id;
    void *message;
    /* For the service to set, with pb_copy(). A failure is answered with a Refused instead. */
    ProtobufCMessage *reply;
};

struct node_service {
    const ProtobufCMessageDescriptor *type;
    int (*serve)(struct db *db, struct node_request *request, struct error *err);
};

int requests_serve(const char *subject, const struct node_service *service, struct error *err);
