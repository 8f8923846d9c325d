/*
 * Starts a VMM in its jail. The child sheds the host in this order, while it is still root:
 *
 * 1. It is PID 1 of a new pid namespace, in its VM's cgroup, with new mount, IPC, UTS and cgroup namespaces.
 * 2. It makes a network namespace that holds one tap, with no address as yet (network.h).
 * 3. Its root becomes a read-only tmpfs with the runtime as /usr and its VM's files in /vm. Only its own
 *    disk is writable, with the files that it writes for a snapshot, and Firecracker's place for sockets.
 * 4. It keeps only the descriptors that it was passed.
 * 5. It becomes a user of its own with no capabilities, and takes a seccomp filter.
 */
#pragma once

#include <sys/types.h>

#include "base/sock.h"
#include "priv.pb-c.h"

struct confined {
    int pidfd;
    /* Gives a `struct error` if the child fails, and ends without one when the VMM's program starts. */
    int report_fd;
};

int confine_prepare(struct error *err);
int confine_spawn(const Berth__Priv__Launch *launch, const struct sock_fds *fds, uid_t uid, bool kvm,
                  struct confined *out, struct error *err);
