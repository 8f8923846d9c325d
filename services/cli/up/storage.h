/* A stack's pool, and what this installation ships into it. These block. */
#pragma once

#include "stack.h"

/* Whether this host has what a btrfs pool needs, as far as can be told without making one. */
int storage_check_btrfs(struct error *err);

/* Makes the pool if there is none, and mounts it if it is btrfs. */
int storage_open(struct stack *stack, struct error *err);
/* Unmounts it, and waits for its loop device to go. */
int storage_close(const struct stack *stack, struct error *err);

/* Copies the kernel bundle and the built-in templates into the stack, unless it has these ones. Gives a line
 * for each template: its name, digest and size. */
int storage_import(const struct stack *stack, struct bytes *releases, struct error *err);

/* How many sandboxes the node's records show with a VM. */
size_t storage_live_sandboxes(const struct stack *stack);
/* Whether there is one of those, or the disk of one that has failed. */
bool storage_has_disks(const struct stack *stack);
