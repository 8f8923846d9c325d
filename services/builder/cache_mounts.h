/*
 * What cache mounts hold between steps and between builds. Each is one layer: in a spool file while the build
 * runs, and afterwards the only file of a snapshot in the project's build cache. So builds that run at once
 * have a copy each, and the last to end leaves its own.
 *
 * A build must work with any content there, so what fails here is noted in the log, and fails no build.
 */
#pragma once

#include "spool.h"

/* Borrowed until the next call. Its size is 0 if there is nothing yet. */
struct extent cache_mount_load(const char *label);
/* Replaces its content by that path of the sandbox's disk. */
void cache_mount_collect(const char *label, const char *sandbox_id, const char *path);
/* At the end of the build: those that have changed. */
void cache_mounts_store(void);
