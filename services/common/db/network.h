#pragma once

#include "db/db.h"
#include "network.pb-c.h"

/* The column network_policy, for the caller to free. NULL for the default; one that is damaged allows
 * nothing. */
Berth__NetworkPolicy *row_network_policy(struct row row);
