/* GET S/stats: the guest's own figures, and its node's word on when it was last active. */
#pragma once

#include "call.h"

call_fn serve_stats;
