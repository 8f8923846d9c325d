/* The installation's root certificate, which every guest is given. A copy in the pool serves while
 * berth-credential is away. */
#pragma once

#include "base/loop.h"

/* With the bus started. `then` runs once there is a root, perhaps at once. Blocks; only at start. */
void trust_start(task_fn *then);
/* In PEM. */
const char *trust_root(void);
