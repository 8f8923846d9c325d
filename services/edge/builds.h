/* Looking at builds, through any edge: their state and logs, and canceling one. */
#pragma once

#include "call.h"

call_fn serve_list_builds, serve_get_build, serve_cancel_build, serve_build_logs;

void build_answer(struct call *call, const struct id *build_id, int status);
