/* Which node gets a sandbox. Pure. */
#pragma once

#include "base/base.h"

struct candidate {
    const char *id;
    /* Why it admits nothing; empty if it does. */
    const char *pressure;
    int64_t memory_mib, capacity_mib, used_mib;
    int64_t max_sandboxes, used_sandboxes;
    bool kvm;
    const char *platform;
};

struct demand {
    int64_t memory_mib;
    bool require_kvm;
    /* What a full snapshot must be loaded on; NULL or empty for any. */
    const char *platform;
    /* The node that may have the snapshot already, or NULL; and whether no other could get it. */
    const char *node_id;
    bool only_there;
};

/* The index of the node that has the snapshot, or else of the one with the most room; or an error that says
 * what the nearest miss lacks. */
int placement_choose(const struct candidate *nodes, size_t count, struct demand demand, struct error *err);
