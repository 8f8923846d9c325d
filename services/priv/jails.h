/*
 * The jails that exist. Their cgroups are the record, so a restarted berth-priv finds them again;
 * the VMMs are not its to lose.
 */
#pragma once

#include "base/loop.h"
#include "base/sock.h"
#include "base/text.h"
#include "priv.pb-c.h"

int jails_start(struct error *err);
/* Blocks until no VMM and no cgroup is left. */
int jails_sweep(struct error *err);

bool jails_have_kvm(void);
void jails_list(struct strings *ids);

/* On success `done` is called once, perhaps before these return. */
int jail_launch(const Berth__Priv__Launch *launch, const struct sock_fds *fds, done_fn *done, void *ctx,
                struct error *err);
int jail_destroy(const char *vm_id, done_fn *done, void *ctx, struct error *err);
int jail_promote(const char *vm_id, struct error *err);
/* Opens the VMM's maps, pagemap, mem and status, for reading. */
int jail_inspect(const char *vm_id, struct sock_fds *out, struct error *err);
int jail_open_sockets(const char *vm_id, struct sock_fds *out, struct error *err);
/* See network_listen(). */
int jail_listen(const char *vm_id, struct sock_fds *out, struct error *err);
