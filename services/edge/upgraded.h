/* Connections that have left HTTP. */
#pragma once

#include "http/server.h"

/* As http_upgrade(). The socket is counted until one of the two functions below has closed it. */
struct bufferevent *socket_upgrade(struct http_request *request, const char *protocol);
size_t upgraded_count(void);

void socket_close_now(struct bufferevent *socket);
/* Takes the socket over, sends what is waiting, and closes it; all within a deadline. Takes NULL. */
void socket_close_gently(struct bufferevent *socket);
