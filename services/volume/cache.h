/*
 * The pool's copies of what snapshots start from: templates' disks, and base snapshots' memory. Past
 * volume.cache_mib the longest unused go, and while the pool is tight so do those that no image starts
 * from; but none that was used in the last minute, since the node may be about to clone it. These block.
 */
#pragma once

#include "base/base.h"

typedef int fill_fn(const void *ctx, int fd, struct error *err);

/* A descriptor of the entry's file, which `fill` makes if it is missing. It appears whole or not at all. */
int cache_open(const char *name, const char *file, fill_fn *fill, const void *ctx, struct error *err);
void cache_trim(void);
/* Removes the entries whose names match, however lately they were used. */
int cache_erase(const char *pattern, struct error *err);
