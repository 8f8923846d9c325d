#include "placement.h"

#include "model/wire_error.h"

/* How many of the conditions a node meets before the first that it does not. */
enum fit {
    FIT_NOTHING,
    FIT_KVM,
    FIT_SIZE,
    FIT_PRESSURE,
    FIT_COUNT,
    FIT_ALL
};

static enum fit fit(const struct candidate *node, struct demand demand, struct error *err) {
    if (demand.require_kvm && !node->kvm) {
        error_set(err, ERR_FAILED_PRECONDITION, "require_kvm is set, and no node has working KVM");
        return FIT_NOTHING;
    }
    if (demand.memory_mib > node->memory_mib) {
        error_set(err, ERR_CAPACITY_UNAVAILABLE, "resources.memory_mib is %jd, and node %s has %jd MiB",
                  (intmax_t)demand.memory_mib, node->id, (intmax_t)node->memory_mib);
        return FIT_KVM;
    }
    if (*node->pressure) {
        error_set(err, ERR_CAPACITY_UNAVAILABLE, "node %s is full: %s", node->id, node->pressure);
        return FIT_SIZE;
    }
    if (node->used_sandboxes >= node->max_sandboxes) {
        error_set(err, ERR_CAPACITY_UNAVAILABLE, "node %s is full: it has its limit of %jd sandboxes",
                  node->id, (intmax_t)node->max_sandboxes);
        return FIT_PRESSURE;
    }
    if (node->used_mib + demand.memory_mib > node->capacity_mib) {
        error_set(err, ERR_CAPACITY_UNAVAILABLE,
                  "node %s is full: sandboxes hold %jd of its %jd MiB of memory", node->id,
                  (intmax_t)node->used_mib, (intmax_t)node->capacity_mib);
        return FIT_COUNT;
    }
    return FIT_ALL;
}

static int64_t room(const struct candidate *node) {
    return node->capacity_mib - node->used_mib;
}

int placement_choose(const struct candidate *nodes, size_t count, struct demand demand, struct error *err) {
    int best = -1, nearest = -1;
    struct error refusal = {ERR_CAPACITY_UNAVAILABLE, "no node is ready"};
    for (size_t i = 0; i < count; i++) {
        struct error why;
        int result = (int)fit(&nodes[i], demand, &why);
        if (result == FIT_ALL && (best < 0 || room(&nodes[i]) > room(&nodes[best]))) {
            best = (int)i;
        } else if (result != FIT_ALL && result > nearest) {
            nearest = result;
            refusal = why;
        }
    }
    if (best < 0)
        *err = refusal;
    return best < 0 ? refusal.code : best;
}
