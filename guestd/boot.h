/* From the initramfs to a usable machine. */
#pragma once

#include "base/base.h"

#define DISK_DEVICE "/dev/vda"
/* 169.254.0.2/30. Every guest has this address; its namespace on the host holds nothing else. */
#define GUEST_ADDRESS 0xa9fe0002U
#define GUEST_NETMASK 0xfffffffcU

/* Enough to talk to the host. */
int boot_start(struct error *err);
/* Makes the disk the root, grown to that size, and sets up all that commands expect. */
int boot_prepare(uint64_t file_system_bytes, bool keep_size, struct error *err);
