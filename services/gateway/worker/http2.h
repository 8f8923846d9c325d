/*
 * HTTP/2 between a guest and its origin: two sessions, with a stream in each for every request. A stream's
 * window is opened again only as the other side takes the data, so that bounds what is held here. The
 * connection's is opened at once, or a few unread streams would stop all the others.
 */
#pragma once

#include "connection.h"

/* As connection_become(). */
bool http2_start(struct connection *connection);
