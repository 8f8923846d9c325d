/*
 * What the node needs of a VMM. It is shaped by the stricter of those that Berth uses:
 *
 * - A snapshot is loaded only into a fresh process, so booting and loading are both a launch.
 * - Files have the same names in every jail. A VM maps its memory file privately, and that never changes.
 * - Saving may break the guest channel, and connecting to it may take a handshake.
 */
#pragma once

#include "base/loop.h"
#include "common.pb-c.h"
#include "network/link.h"

#define GUEST_KERNEL_ARGUMENTS                                                                               \
    "console=ttyS0 quiet panic=-1 pci=off i8042.noaux i8042.nokbd cryptomgr.notests audit=0 nowatchdog transparent_hugepage=madvise"

/* Per second. Zero is no limit. */
struct rate_limits {
    int64_t disk_mib, disk_ops, network_mib;
};

/* A driver's own state for one VMM. */
struct machine;

struct machine_spec {
    const char *vm_id;
    /* The directory of the image to load; empty to boot. */
    const char *image;
    const Berth__Resources *resources;
    bool background;
    struct rate_limits limits;
};

/* The caller owns `fd`, which is negative if the guest cannot be reached just now. */
typedef void connected_fn(void *ctx, int fd);

/* Callbacks run later, on the loop, with the `ctx` given to create(), and never after destroy(). */
struct driver {
    const char *name;
    /* Raised whenever the virtual hardware changes, since older snapshots then do not load. */
    int layout;
    const struct harvester *harvester;
    bool saving_breaks_channel;

    /* `spec` must outlive the machine. `ended` says that the VMM or its guest is gone, and why. */
    struct machine *(*create)(const struct machine_spec *spec, done_fn *ended, void *ctx);
    /* Forgets the machine. Ending its process is berth-priv's job. */
    void (*destroy)(struct machine *machine);

    /* On a worker, once the VM's directory and disk exist: whatever else must block before a launch. */
    int (*prepare)(struct machine *machine, struct error *err);
    /* A failure is reported to `ended`. */
    void (*launch)(struct machine *machine, task_fn *started);
    /* In place of the last two, for a VMM that an earlier node agent launched. */
    void (*adopt)(struct machine *machine);

    /* One of these three at a time. */
    void (*pause)(struct machine *machine, done_fn *done);
    void (*resume)(struct machine *machine, done_fn *done);
    /* Writes a paused VM's state to JAIL_STATE, and whatever its harvester needs for some or `whole` memory.
     */
    void (*save)(struct machine *machine, bool whole, done_fn *done);

    /* May call back at once. Ends any attempt before. */
    void (*connect_guest)(struct machine *machine, connected_fn *connected, void *ctx);
};

extern const struct driver qemu_driver, firecracker_driver;
