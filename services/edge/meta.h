/* The routes that need no key. */
#pragma once

#include "call.h"

call_fn serve_health, serve_readiness, serve_openapi;
