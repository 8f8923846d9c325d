/* What a network policy may hold. The same rules apply over HTTP, on the bus and to the operator's file. */
#pragma once

#include "base/base.h"
#include "network.pb-c.h"

enum {
    RULES_MAX = 1024,
    OPERATOR_RULES_MAX = 4096,
    RULE_PORTS_MAX = 64,
    RULE_METHODS_MAX = 16,
    PATH_PREFIX_MAX = 512,
    /* Packed. */
    NETWORK_POLICY_BYTES_MAX = 64 * 1024,
};

bool set_name_valid(const char *name);
/* A normal name, or with `wildcard` "*." and one. */
bool name_pattern_valid(const char *text, bool wildcard);
bool method_valid(const char *method);
bool path_prefix_valid(const char *prefix);

/* Messages start with a field's name. */
int rule_check(const Berth__Rule *rule, bool denies, struct error *err);
/* NULL passes. */
int network_policy_check(const Berth__NetworkPolicy *policy, struct error *err);
