/* How an edge stops without losing a request. */
#pragma once

#include "http/server.h"

/* Ends with loop_stop(). */
void stopping_begin(struct http_server *server);
bool is_stopping(void);
/* A call that may answer before its operation has ended should do so now. */
bool stopping_is_near(void);
