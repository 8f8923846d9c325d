/*
 * A service's socket for the node agent of its own host, who is known by user id. There is one client at a
 * time: an agent that connects has replaced the one before. Requests and responses start as a LocalAnswer
 * does.
 */
#pragma once

#include "base/pb.h"
#include "base/sock.h"

/* A request that is yet to be answered. */
struct local_ticket {
    /* Counts clients, so that a late answer is not given to the next one. */
    uint64_t epoch;
    uint64_t serial;
};

/* Unless it fails, it answers, now or later. It may take the descriptors. */
typedef int local_handler_fn(const ProtobufCMessage *request, struct sock_fds *fds,
                             struct local_ticket *ticket, struct error *err);
int local_serve(const char *path, const ProtobufCMessageDescriptor *type, local_handler_fn *handler,
                struct error *err);

/* Both free the ticket. The first sets the response's serial; the second is a done_fn. */
void local_answer(struct local_ticket *ticket, ProtobufCMessage *response, const struct sock_fds *fds);
void local_finish(void *ticket, const struct error *err);

uint64_t *local_serial(const ProtobufCMessage *message);
