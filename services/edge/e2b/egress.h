/* E2B's lists of destinations as a network policy. Pure. */
#pragma once

#include "json/fields.h"

struct egress {
    bool internet;
    struct strings allow, deny;
};

/*
 * Adds to `policy`, which is one of the native API with both its lists. In E2B's lists allow wins, and in a
 * policy deny does, so the allowed ranges are cut out of the denied ones.
 */
int egress_apply(const struct egress *egress, json_t *policy, struct error *err);
