/*
 * The root under which a stack's edge serves https://PORT-ID.DOMAIN. Programs on the host are told to trust
 * it, so it is constrained to edge.domain. The gateway's root, which can vouch for any name, stays in the
 * guests.
 */
#pragma once

#include "stack.h"

/* Those of OpenSSL and most programs, of Python's requests, and of Node.js. */
static const char *const TRUST_VARIABLES[] = {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"};

/*
 * Sets edge.domain_ca to the stack's own root, unless the operator has given a certificate. That root is made
 * at first, and again when edge.domain has changed.
 */
int edge_ca_choose(const struct stack *stack, struct error *err);

/*
 * Writes a file for that user with the running edge's root, the system's roots, and those that
 * TRUST_VARIABLES name now. The path is empty if the edge has no such root.
 */
int edge_ca_write_bundle(const struct stack *stack, uid_t reader, struct path *file, struct error *err);
