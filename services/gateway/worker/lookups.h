/* The guest's name server. Only a name that the policy allows is looked up, and only its addresses are. */
#pragma once

#include "connection.h"

/* Answers a datagram that waits there. */
void lookups_serve_datagram(int fd);
void lookups_serve_stream(struct connection *connection);
size_t lookups_count(void);
