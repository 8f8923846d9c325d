/*
 * The sandboxes on this node. A sandbox's record is written once its guest has its identity, and
 * before the scheduler is told. So after a crash a VM with a record is adopted, and one without
 * was promised to nobody and is removed.
 */
#pragma once

#include "bus/bus.h"
#include "node.pb-c.h"

/* Takes the ids of berth-priv's jails. Blocks; only at start. */
int sandboxes_recover(char *const *jail_ids, size_t jail_count, struct error *err);
int sandboxes_listen(struct error *err);

size_t sandboxes_count(void);
/* The caller frees the result. */
Berth__Inventory *sandboxes_inventory(void);
