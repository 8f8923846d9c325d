/* Serves the requests about commands: it joins streams to processes. */
#pragma once

#include "dispatch.h"

serve_fn serve_start, serve_attach, serve_list_processes, serve_get_process;
serve_fn serve_input, serve_signal, serve_resize;
