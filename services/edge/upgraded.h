/* Connections that have left HTTP. */
#pragma once

#include <event2/bufferevent.h>

/* Takes the socket over, sends what is waiting, and closes it; all within a deadline. Takes NULL. */
void socket_close_gently(struct bufferevent *socket);
