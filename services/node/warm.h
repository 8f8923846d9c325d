/*
 * Warm pools: VMs that are loaded before a create asks for one. The default template has node.pool_size of
 * them. Other kinds have what the scheduler's plan or their recent creates call for, as shares.h divides it.
 *
 * Refilling yields to live work. It loads one VM at a time, waits for a quiet moment to begin, and
 * runs it at the lowest CPU weight until a sandbox claims it. One that has programs running waits frozen.
 */
#pragma once

#include "node.pb-c.h"
#include "vm.h"

/* The node is ready once it has filled the default pool for its first plan. */
void warm_follow(const Berth__NodePlan *plan);

/* The readiest VM of that image, handed over to `owner`; or NULL. It may still be starting, or be frozen. */
struct vm *warm_claim(const struct image *image, const struct vm_owner *owner, void *ctx);

void warm_note_create(const Berth__Load *load);
void warm_note_live_work(void);

/* Adds the stock key of each VM that is ready. */
void warm_list(struct strings *keys);
