/*
 * HTTP into the guest. Each request gets a connection of its own there, and both heads are parsed
 * and written anew, so neither side can smuggle a message past the other.
 */
#pragma once

#include "call.h"

call_fn serve_proxy;
