/*
 * HTTPS for the names under edge.domain, on the port that serves plain HTTP: E2B's clients get one host and
 * port for both. The edge signs its own certificates, with the CA in edge.domain_ca.
 */
#pragma once

#include <openssl/types.h>

#include "base/base.h"

/* Leaves *out alone if there is no CA or no domain. Blocks; only at start. */
int domain_tls_load(SSL_CTX **out, struct error *err);
