/*
 * HTTP/1.x between a guest and its origin. Every message is parsed and written out anew, with a framing
 * that the gateway chose, so the origin cannot find a request where the gateway saw none. One request is
 * under way at a time. Only WebSocket may take the connection over.
 */
#pragma once

#include "connection.h"

/* As connection_become(). */
bool http1_start(struct connection *connection);
