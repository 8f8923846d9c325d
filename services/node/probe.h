/* The node's gauges, with berth-priv's metrics; and whether it can start a sandbox. */
#pragma once

#include "service/monitor.h"

probe_fn probe_node;
