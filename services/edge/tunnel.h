/* Raw bytes between a client's connection and a port in the guest. */
#pragma once

#include "call.h"

/* POST S/ports/{port}:connect, with "Upgrade: tcp". */
call_fn serve_connect;

/* Answers 101, and takes over the call's open stream and its state. `first` has come from the guest already.
 */
void tunnel_begin(struct call *call, const char *protocol, struct evbuffer *first);

/* Opens the call's stream to its port. */
void tunnel_dial(struct call *call, const struct guest_handler *handler);
/* Fails the call with 502, where the guest's server is at fault. */
void tunnel_fail(struct call *call, const struct error *err);
