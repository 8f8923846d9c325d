/*
 * The warm pool: node.pool_size VMs, loaded from the base snapshot that the scheduler names.
 *
 * Refilling yields to live work. It loads one VM at a time, waits for a quiet moment to begin, and
 * runs it at the lowest CPU weight until a sandbox claims it.
 */
#pragma once

#include "node.pb-c.h"
#include "vm.h"

/* The node is ready once it has filled the pool for its first plan. */
void warm_follow(const Berth__NodePlan *plan);

/* The readiest VM of that base, which may still be starting, handed over to `owner`; or NULL. */
struct vm *warm_claim(const struct image *base, const struct vm_owner *owner, void *ctx);

void warm_note_live_work(void);
