/* What the gateway does for a worker. It decides everything again, since the worker may have been taken over.
 */
#pragma once

#include "network.h"

/* False if no honest worker would have asked that. */
bool errand_start(struct network *network, const Berth__Gateway__Ask *ask);
/* Those that are under way run out, and nobody is answered. */
void errands_abandon(struct network *network);
