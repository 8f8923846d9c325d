/* POST S:exec: runs a command, and answers with all its output. */
#pragma once

#include "call.h"

call_fn serve_exec;
