/* The web console's files, from services/edge/console/. They use only the public API. */
#pragma once

#include "call.h"

call_fn serve_console;
