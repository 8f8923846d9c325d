/* The node agent's socket: it says which VM serves which sandbox, and under what policy. */
#pragma once

#include "base/base.h"

int server_start(struct error *err);
