/* Facts about this node. They are set once, before anything else runs, and only read after that. */
#pragma once

#include "base/workers.h"
#include "crypto/crypto.h"
#include "driver.h"
#include "priv.pb-c.h"

struct node {
    const char *id;
    const struct driver *driver;
    bool kvm;
    uint64_t tsc_khz;
    /* See model/platform.h. */
    char *platform;
    /* What a new base snapshot depends on beside that: the VMM's program, the kernel bundle and the clock. */
    char *build;
    bool has_reflinks;
    /* The pool's file system tells, to the page, what has been written in a sparse file. */
    bool has_exact_holes;
    struct rate_limits limits;
    /* For sandboxes whose policy has none. */
    int64_t durable_interval_ms;
    struct seal_key key;
    /* For the pool's files. Snapshots have their own, so that a large one holds up no create. */
    struct workers *files, *captures;
};
extern struct node node;

const struct driver *node_driver_for(const char *platform);

int node_init(const Berth__Priv__Description *description, struct error *err);

/* Fails, with ERR_CAPACITY_UNAVAILABLE, while memory or disk is really running low. */
int node_check_pressure(struct error *err);

/* What it offers to sandboxes. */
int64_t node_memory_mib(void);
