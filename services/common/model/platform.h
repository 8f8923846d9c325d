/*
 * What loading a full snapshot depends on, as one line that is stored with it. Pure.
 *
 *   firecracker/1 format=9 kvm=1 cpu=a00f11 version=1.15 linux=6.1 features=<48 hex digits>
 *
 * All before `version` must be equal: the VMM, Berth's layout of its devices, its snapshot format, and the
 * CPU's model. The VMM and the host's kernel may be later versions, and the CPU may have more features.
 */
#pragma once

#include "base/base.h"

#define PLATFORM_ADVICE                                                                                      \
    "its disk can still be booted: stop a suspended sandbox and wake it, or set `boot` in a create or rollback"

enum {
    PLATFORM_FEATURE_BYTES = 24,
    PLATFORM_TEXT_MAX = 160
};

struct platform {
    const char *vmm;
    unsigned layout, format, major, minor;
    bool kvm;
    uint32_t cpu;
    unsigned linux_major, linux_minor;
    uint8_t features[PLATFORM_FEATURE_BYTES];
};

struct platform_text {
    char text[PLATFORM_TEXT_MAX];
};
struct platform_text platform_describe(const struct platform *platform);

bool platform_can_load(const char *node, const char *snapshot);
bool platform_has_vmm(const char *platform, const char *vmm);
