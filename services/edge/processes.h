/* The routes that start, show and steer commands. */
#pragma once

#include "call.h"

call_fn serve_start, serve_list_processes, serve_get_process;
call_fn serve_kill, serve_signal, serve_input, serve_resize;
