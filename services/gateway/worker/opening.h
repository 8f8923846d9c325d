/*
 * A new connection, until it is known where it leads and how.
 *
 * 1. If a rule allows TCP to its address, or to a name that the guest was given that address for, it is
 *    spliced at once, since the server may speak first. So is one that the default allows, off 80 and 443.
 * 2. Otherwise its first bytes must be HTTP, or TLS for HTTP. From here the address counts only if the client
 *    names no host.
 * 3. For TLS the origin's handshake comes first, so that the guest can be given the same version of HTTP.
 */
#pragma once

#include "connection.h"

void opening_start(struct connection *connection);
