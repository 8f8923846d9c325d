/* Removes the stored snapshots that the scheduler collects, and trims the cache. */
#pragma once

#include "base/base.h"

/* After transfers_listen(), whose crew it shares. */
int janitor_start(struct error *err);
