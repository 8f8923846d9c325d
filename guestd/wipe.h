/* Clears a disk of what no file holds, so that a snapshot of the disk does not hold it either. */
#pragma once

#include "base/base.h"

/*
 * Zeroes the free blocks of the ext4 that is mounted on `root`, and the last `tail` bytes of its device. The
 * file system is frozen meanwhile. Blocks.
 */
int wipe_unused(const char *root, const char *device, uint64_t tail, struct error *err);
