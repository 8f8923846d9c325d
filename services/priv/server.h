/* The socket that berth-node talks to, and the table of all that it may ask. */
#pragma once

#include "base/base.h"

int server_start(struct error *err);
