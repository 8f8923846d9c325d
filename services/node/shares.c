#include "shares.h"

static int64_t wish(const struct share *share, bool by_demand) {
    return by_demand && !share->planned ? MIN(share->creates / CREATES_PER_SPARE, DEMAND_SPARES_MAX)
                                        : share->planned;
}

void shares_divide(struct share *const *shares, size_t count, int64_t budget_mib) {
    for (size_t i = 0; i < count; i++)
        shares[i]->granted = 0;
    for (int by_demand = 0; by_demand < 2; by_demand++) {
        for (bool gave = true; TAKE_AS(gave, false);) {
            for (size_t i = 0; i < count; i++) {
                struct share *share = shares[i];
                if (share->granted >= wish(share, by_demand) || share->memory_mib > budget_mib)
                    continue;
                share->granted++;
                budget_mib -= share->memory_mib;
                gave = true;
            }
        }
    }
}
