/* A sandbox's Policy: its defaults, its limits, and how a command changes it. */
#pragma once

#include "base/pb.h"
#include "common.pb-c.h"

#define NEVER INT64_C(-1)
#define SPAN(name) BERTH__SPAN__SPAN_##name
#define FATE(name) BERTH__FATE__FATE_##name
#define RECOVERY(name) BERTH__RECOVERY__RECOVERY_##name
#define TOGGLE(name) BERTH__TOGGLE__TOGGLE_##name

/*
 * Every field is set: from `change`, or else from `old`, or else to its default. Either may be NULL. The
 * default of `durable_interval_ms` is the node's, so that one may stay zero.
 */
Berth__Policy policy_over(const Berth__Policy *old, const Berth__Policy *change);
/* Of a change, which may be NULL. */
int policy_check(const Berth__Policy *policy, struct error *err);
