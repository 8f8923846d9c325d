/*
 * What a jail gets as /usr: a copy of the VMM's program, libraries and firmware, and nothing else
 * of the host. Being a copy, it takes one mount, and upgrading the host's packages cannot pull it
 * from under a running VM.
 */
#pragma once

#include "host/vmm.h"

#define JAIL_RUNTIME "/usr"

#define JAIL_LIBRARIES "/usr/lib"
#define SHIM_NAME "libberth-shim.so"

/* Copies the files unless the copy is current. */
int runtime_prepare(bool kvm, struct error *err);
const struct vmm *runtime_vmm(void);
bool runtime_is_qemu(void);
/* Its path in a jail. */
const char *runtime_program(void);
const char *runtime_directory(void);
const char *runtime_fingerprint(void);
