#pragma once

#include "base/base.h"

/* One NATS request and its reply, between two connections, which the first call makes. */
int round_trip(const char *url, struct error *err);
