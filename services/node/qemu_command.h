/* QEMU's command line, which is the virtual hardware. */
#pragma once

#include "base/text.h"
#include "driver.h"
#include "pool/jail.h"

#define QEMU_LAYOUT 1
#define QEMU_CONSOLE "console"

/* The descriptors that QEMU is passed: two listening sockets, and the state file of a load. */
enum {
    QEMU_MONITOR_FD = JAIL_FIRST_PASSED_FD,
    QEMU_CHANNEL_FD,
    QEMU_STATE_FD
};

void qemu_command(struct strings *out, const struct machine_spec *spec, bool kvm, uint64_t tsc_khz);
