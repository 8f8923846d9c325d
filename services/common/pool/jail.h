/* Where a jailed VMM finds things. */
#pragma once

#define JAIL_DISK "/vm/disk"
#define JAIL_MEMORY "/vm/memory"
#define JAIL_FREED "/vm/freed"
#define JAIL_DIFF "/vm/diff"
#define JAIL_STATE "/vm/state"
#define JAIL_KERNEL "/vm/vmlinux"
#define JAIL_INITRAMFS "/vm/initramfs"
#define JAIL_FIRMWARE "/usr/share"
#define JAIL_SOCKETS "/run"
#define JAIL_TAP "tap0"
#define JAIL_TAP_FD 3
#define JAIL_FIRST_PASSED_FD 4
