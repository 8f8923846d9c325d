/* Brings a stored snapshot into the pool. This blocks. */
#pragma once

#include "base/base.h"
#include "node.pb-c.h"

/* Every byte that it writes has been authenticated. The caller frees *out. */
int fetch_image(const Berth__Transfer *transfer, Berth__Image **out, struct error *err);
