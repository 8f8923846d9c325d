/* Credentials for gateways: only those that a sandbox on their own node names, for a listed host, and for a
 * short time. */
#pragma once

#include "base/base.h"

int leases_listen(struct error *err);
