#include "db/network.h"

#include "network/check.h"

Berth__NetworkPolicy *row_network_policy(struct row row) {
    if (row_is_null(row, "network_policy"))
        return NULL;
    AUTO_PB Berth__NetworkPolicy *policy =
        row_message(row, "network_policy", &berth__network_policy__descriptor);
    return policy && network_policy_check(policy, &(struct error){0}) == 0
               ? TAKE(policy)
               : pb_copy(&((Berth__NetworkPolicy)BERTH__NETWORK_POLICY__INIT).base);
}
