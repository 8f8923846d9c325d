/* The addresses that the gateway dials for anyone: public ones that are not this host's, and those that the
 * operator lists. */
#pragma once

#include "network/address.h"

/* Before the process is confined. */
int reach_prepare(struct error *err);
/* As much of that as reach_is_listed() needs. */
int reach_read_list(struct error *err);

/* Fails with ERR_FORBIDDEN. The API's and the bus's ports on this host are refused whatever is listed. */
int reach_check(struct address address, int port, struct error *err);
bool reach_is_listed(struct address address);
