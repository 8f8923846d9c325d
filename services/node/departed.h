/*
 * The sandboxes that were evicted lately. The bus may repeat a load after the eviction that followed it, and
 * that must not start a VM which nobody wants.
 */
#pragma once

#include "base/base.h"

void departed_add(const char *sandbox_id, uint64_t generation);
/* Whether that generation, or a later one, has been evicted. */
bool departed_covers(const char *sandbox_id, uint64_t generation);
