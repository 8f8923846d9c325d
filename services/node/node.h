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
    /* All that a snapshot depends on beside its template and size: VMM, kernel bundle and CPU. */
    char *platform;
    struct seal_key key;
    /* For the pool's files. */
    struct workers *files;
};
extern struct node node;

int node_init(const Berth__Priv__Description *description, struct error *err);

/* Fails, with ERR_CAPACITY_UNAVAILABLE, while memory or disk is really running low. */
int node_check_pressure(struct error *err);
