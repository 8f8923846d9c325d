/* The routes of sandboxes. */
#pragma once

#include "call.h"

call_fn serve_create, serve_list, serve_get, serve_delete;
