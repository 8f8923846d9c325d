/* How many warm VMs each pool gets. Pure. */
#pragma once

#include "base/base.h"

enum {
    /* Every so many recent creates earn a pool one warm VM. */
    CREATES_PER_SPARE = 3,
    DEMAND_SPARES_MAX = 8
};

struct share {
    int64_t memory_mib;
    /* What has been set for it, or 0; and how many creates it has had lately. */
    int64_t planned, creates;
    int64_t granted;
};

/* Sets `granted`: one VM each in turn, first to the pools that were set and then by demand, while the budget
 * lasts. */
void shares_divide(struct share *const *shares, size_t count, int64_t budget_mib);
