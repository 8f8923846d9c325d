/* From the initramfs to a usable machine. */
#pragma once

#include "base/base.h"

#define DISK_DEVICE "/dev/vda"

/* Enough to talk to the host. */
int boot_start(struct error *err);
/* Makes the disk the root, grown to that size, and sets up all that commands expect. */
int boot_prepare(uint64_t file_system_bytes, bool keep_size, struct error *err);

/* So that what a build puts there is kept. */
void boot_uncover_run(void);
