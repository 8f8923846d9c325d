/* The operator's check of the object store, which the scheduler carries out. */
#pragma once

#include "call.h"

call_fn serve_start_store_check, serve_get_store_check;
