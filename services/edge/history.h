/*
 * Lifecycle events as SSE. They are read from the database, whose positions are their ids; an event on
 * the bus only says that it is time to read again.
 */
#pragma once

#include "call.h"

/* Of the project from now on, or of the sandbox in the path from its start; or either after Last-Event-ID. */
call_fn serve_events;
