/* Which VMM this machine runs sandboxes in. */
#pragma once

#include "base/fs.h"

#define VMM_QEMU "qemu"
#define VMM_FIRECRACKER "firecracker"
#define FIRECRACKER_ADVICE                                                                                       \
    "take the program of release v1.15.1 from github.com/firecracker-microvm/firecracker/releases, and give it " \
    "to `deploy/quickstart --firecracker PATH`"

struct vmm_version {
    unsigned major, minor, patch;
};

struct vmm {
    const char *name;
    struct path program;
    struct vmm_version version;
    /* The major version of Firecracker's snapshots, none of which loads in another. Zero for QEMU. */
    unsigned format;
};

/* Follows the `priv` settings, and runs the program to learn its version. Blocks. */
int vmm_choose(bool kvm, struct vmm *out, struct error *err);
/* Whether there is a Firecracker to be found, usable or not. */
bool vmm_has_firecracker(void);

/* Pure. The first N.N.N in the first line. */
bool vmm_parse_version(const char *text, struct vmm_version *out);
/* Pure. Refuses those that are known to be faulty, and says how they are. */
int vmm_check_firecracker(struct vmm_version version, struct error *err);
