/* What the guest is using, and the reports that tell the node while it is busy. */
#pragma once

#include "dispatch.h"

/* Once the guest has a sandbox's identity. */
void stats_start(int64_t sample_ms);
serve_fn serve_stats, serve_past_stats;
