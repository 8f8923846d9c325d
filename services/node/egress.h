/*
 * One VM's way out: it gets the VM's sockets from berth-priv, and keeps berth-gateway told of them and of the
 * sandbox's policy, through restarts of either. Until that has been done the VM has no network.
 */
#pragma once

#include "base/loop.h"
#include "network.pb-c.h"

struct egress;

struct egress *egress_new(const char *vm_id);
/* Its jail exists. That of an `adopted` VM may have its sockets with the gateway already. */
void egress_start(struct egress *egress, bool adopted);
/* `policy` is NULL for the operator's default. */
void egress_set(struct egress *egress, const char *sandbox_id, const Berth__NetworkPolicy *policy);
/* Until the gateway enforces what was last set. `done` may run at once. A failure does not end the attempts.
 */
void egress_await(struct egress *egress, int64_t timeout_ms, done_fn *done, void *ctx);
/* Takes NULL. Nobody is called back. */
void egress_free(struct egress *egress);

/* Once every VM that an earlier node agent left has been set: has the gateway drop any other. */
void egress_settle(void);
