/*
 * The kernel's modules. They come in the initramfs and stay in memory, so they fit the running kernel
 * whatever the disk holds, and however long the guest has slept.
 */
#pragma once

#include "base/base.h"

/* Loads the drivers, and has the kernel run guestd whenever it wants another module. */
int modules_start(struct error *err);
/* By name or alias, after those that it needs. */
int modules_load(const char *name, struct error *err);
/* Makes the devices whose first use loads their driver. */
void modules_make_devices(void);
/* Puts them where modprobe looks. */
void modules_link(void);
