/* The routes that read snapshots. Only those that can be loaded exist here. */
#pragma once

#include "call.h"

/* Of the project, or of the sandbox in the path. */
call_fn serve_list_snapshots;
call_fn serve_get_snapshot;
