#include "placement.h"

#include "base/text.h"
#include "model/platform.h"
#include "model/wire_error.h"

/* How many of the conditions a node meets before the first that it does not. */
enum fit {
    FIT_NOTHING,
    FIT_PLACE,
    FIT_KVM,
    FIT_PLATFORM,
    FIT_SIZE,
    FIT_PRESSURE,
    FIT_COUNT,
    FIT_ALL
};

static bool is_named(const struct candidate *node, struct demand demand) {
    return demand.node_id && streq(node->id, demand.node_id);
}

static enum fit fit(const struct candidate *node, struct demand demand, struct error *err) {
    if (demand.only_there && !is_named(node, demand)) {
        error_set(err, ERR_CAPACITY_UNAVAILABLE, "only node %s has the snapshot, and it is not ready",
                  demand.node_id);
        return FIT_NOTHING;
    }
    if (demand.require_kvm && !node->kvm) {
        error_set(err, ERR_FAILED_PRECONDITION, "require_kvm is set, and no node has working KVM");
        return FIT_PLACE;
    }
    if (demand.platform && *demand.platform && !platform_can_load(node->platform, demand.platform)) {
        error_set(err, ERR_FAILED_PRECONDITION,
                  "no node can load the snapshot's memory, which needs \"%s\"; " PLATFORM_ADVICE,
                  demand.platform);
        return FIT_KVM;
    }
    if (demand.memory_mib > node->memory_mib) {
        error_set(err, ERR_CAPACITY_UNAVAILABLE, "resources.memory_mib is %jd, and node %s has %jd MiB",
                  (intmax_t)demand.memory_mib, node->id, (intmax_t)node->memory_mib);
        return FIT_PLATFORM;
    }
    if (*node->pressure) {
        error_set(err, ERR_CAPACITY_UNAVAILABLE, "node %s has no room: %s", node->id, node->pressure);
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

static int64_t merit(const struct candidate *node, struct demand demand) {
    int64_t rank = (node->late ? 0 : 4) + (node->warm ? 3 : is_named(node, demand) ? 2 : node->has_template);
    return (rank << 56) + node->capacity_mib - node->used_mib;
}

int placement_choose(const struct candidate *nodes, size_t count, struct demand demand, struct error *err) {
    int best = -1, nearest = -1;
    struct error refusal = {ERR_CAPACITY_UNAVAILABLE, "no node is ready"};
    for (size_t i = 0; i < count; i++) {
        struct error why;
        int result = (int)fit(&nodes[i], demand, &why);
        if (result == FIT_ALL && (best < 0 || merit(&nodes[i], demand) > merit(&nodes[best], demand))) {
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
