/* Requests to a service on this host (service/local.h). They are served in order, and sent again if it
 * restarts. */
#pragma once

#include "base/loop.h"
#include "base/pb.h"
#include "base/sock.h"

struct local_client {
    const char *name;
    /* The setting that has its socket's path. */
    const char *path_key;
    const ProtobufCMessageDescriptor *response_type;
    /* Runs whenever it is reached after a break. May be NULL. */
    task_fn *reconnected;

    /* Starts out as -1, and the rest zeroed. */
    int fd;
    uint64_t last_serial;
    struct local_call *calls;
    struct watch reading, retry;
    struct error last_failure;
};

/* Exactly one of `response` and `err` is set. The callee may take the descriptors that came with a response.
 */
typedef void local_fn(void *ctx, const void *response, struct sock_fds *fds, const struct error *err);

/* Takes the descriptors over. `fds` and `fn` may be NULL; `fn` runs later, once. */
void local_call(struct local_client *client, ProtobufCMessage *request, struct sock_fds *fds, local_fn *fn,
                void *ctx);
/* The requests made with this context still go, but nobody is told how. */
void local_forget(struct local_client *client, const void *ctx);
