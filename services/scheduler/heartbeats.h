/* Nodes' heartbeats, which register them, and their inventories. */
#pragma once

#include "base/base.h"

int heartbeats_listen(struct error *err);
