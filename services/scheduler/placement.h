/* Which node gets a sandbox. Pure. */
#pragma once

#include "base/id.h"

struct candidate {
    const char *id;
    /* Why it admits nothing; empty if it does. */
    const char *pressure;
    int64_t memory_mib, capacity_mib, used_mib;
    int64_t max_sandboxes, used_sandboxes;
    const char *platform;
    bool kvm;
    /* It has a warm VM of the kind that is asked for; it has booted the template. */
    bool warm, has_template;
    /* Its heartbeat is overdue. */
    bool late;
};

struct demand {
    int64_t memory_mib;
    bool require_kvm;
    /* What a full snapshot must be loaded on; NULL or empty for any. */
    const char *platform;
    /* The node that may have the snapshot already, or NULL; and whether no other could get it. */
    const char *node_id;
    bool only_there;
    /* What makes a candidate warm, and its template. Empty for none. */
    struct id stock;
    const char *digest;
    /* Of one that has run before; or NULL. */
    const char *sandbox_id;
};

/* The index of a node with a warm VM, else of the one with the snapshot, else of one with the template, and
 * among equals of the one with the most room; or an error that says what the nearest miss lacks. A late node
 * comes after all others. */
int placement_choose(const struct candidate *nodes, size_t count, struct demand demand, struct error *err);
