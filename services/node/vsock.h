/* A connection to guestd through Firecracker's vsock socket, which first wants to be told the guest's port.
 */
#pragma once

#include "driver.h"

/* It starts out zeroed. */
struct vsock_dial {
    int fd;
    size_t heard;
    struct watch reading, deadline;
    connected_fn *connected;
    void *ctx;
};

/* Takes the socket over, and ends any attempt before. A negative one fails at once. */
void vsock_dial(struct vsock_dial *dial, int fd, connected_fn *connected, void *ctx);
void vsock_dial_cancel(struct vsock_dial *dial);
