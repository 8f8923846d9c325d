/* Data keys for nodes: only of an organization that has a sandbox there, and sealed to the receiver. */
#pragma once

#include "base/base.h"

int unwrap_listen(struct error *err);
