/* Changing a store's file while the workload may be reading, writing or removing it. */
#pragma once

#include "formats.h"

/*
 * Replaces the file in one step, with its owner, mode and times, so its other hard links stay as they are. It
 * follows no link, and leaves a file that is open for writing, whose closing brings another call.
 */
void store_update(int directory, const char *name, format_fn *format, const struct root *root);
