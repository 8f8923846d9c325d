/* How a service stops that takes its work from the bus and does it in the database. */
#pragma once

#include "base/loop.h"

/* For `drain` of service.h. Others of its kind get the new work, and it ends once its own is done. */
task_fn drain_bus_and_database;
