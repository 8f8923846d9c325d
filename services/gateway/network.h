/*
 * One VM's network: its sockets, its sandbox's policy, and the worker that serves them.
 *
 * While there is no worker the gateway watches the sockets itself, reads nothing from them, and starts one at
 * the first sign of traffic. A worker that breaks the protocol, or is slow to take a policy, is ended.
 */
#pragma once

#include <uthash.h>

#include "base/id.h"
#include "base/loop.h"
#include "base/sock.h"
#include "decisions.h"
#include "gateway.pb-c.h"

struct network {
    struct id vm_id, sandbox_id;
    /* NULL for the operator's default. */
    Berth__NetworkPolicy *policy;
    int listener, datagrams;
    struct log_budget budget;
    /* The node agent's connection on which it was last attached. */
    uint64_t epoch;

    /* The worker's; the second is -1 until the nursery has sent it. */
    int control, pidfd;
    int64_t hatched_at;
    struct watch on_listener, on_datagrams, on_control, timer;
    /* See errands.h. */
    struct errand *errands;
    /* The last change that the worker was told of, and those who wait for it to hold. */
    uint64_t told;
    struct waiter *waiters;
    UT_hash_handle hh;
};

struct network *network_find(const char *vm_id);
/* Takes the two sockets over. Give it a policy at once. */
struct network *network_add(const char *vm_id, const char *sandbox_id, struct sock_fds *fds);
/* `then` runs once, perhaps at once, when no worker has an older policy. */
void network_set_policy(struct network *network, const Berth__NetworkPolicy *policy, task_fn *then,
                        void *ctx);
/* The same, when no worker of those sandboxes, or with NULL of any, holds a credential from before. `then`
 * may be NULL. */
void networks_forget(char *const *sandbox_ids, size_t count, task_fn *then, void *ctx);
void network_remove(struct network *network);
/* Those that were not attached in that epoch. */
void networks_remove_others(uint64_t epoch);

/* `fd` may be -1. */
void network_tell(struct network *network, const Berth__Gateway__Tell *tell, int fd);
