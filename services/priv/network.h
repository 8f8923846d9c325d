/*
 * A jail's network. Its namespace has one tap and no route, so no packet can leave it. What the guest sends
 * by TCP, and to port 53 by UDP, is turned to two sockets there; all else is refused.
 */
#pragma once

#include "base/sock.h"

/* In the jail's new namespace, once its tap exists. */
int network_raise_tap(struct error *err);
/* Sets the rules of the namespace, again if need be, and opens the TCP and the UDP socket in it. */
int network_listen(int namespace, struct sock_fds *out, struct error *err);
