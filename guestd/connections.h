/*
 * Resets the TCP connections that a guest had to the outside before it was loaded into a new VM. Their other
 * ends are gone, but only a program that sends would ever hear of that. It gets ECONNABORTED.
 */
#pragma once

#include "base/base.h"

/* At boot. */
int connections_start(struct error *err);

/* False if the network has been silent since the last reset, as it has in a template's snapshot. */
bool connections_may_exist(void);
/* Blocks. Only one thread may call it, which it takes through the guest's network namespaces. */
int connections_reset(struct error *err);
