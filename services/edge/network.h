/* A sandbox's network policy and its egress log. */
#pragma once

#include "call.h"
#include "json/network.h"

/* As field_network_policy(), and it refuses a set that the operator lacks. */
Berth__NetworkPolicy *read_network_policy(const struct fields *fields);

call_fn serve_get_network_policy, serve_set_network_policy, serve_egress_log;
