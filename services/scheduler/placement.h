/* Which node gets a new sandbox. Pure. */
#pragma once

#include "base/base.h"

struct candidate {
    const char *id;
    /* Why it admits nothing; empty if it does. */
    const char *pressure;
    int64_t memory_mib, capacity_mib, used_mib;
    int64_t max_sandboxes, used_sandboxes;
    bool kvm;
};

struct demand {
    int64_t memory_mib;
    bool require_kvm;
};

/* The index of the node with the most room, or an error that says what the nearest miss lacks. */
int placement_choose(const struct candidate *nodes, size_t count, struct demand demand, struct error *err);
