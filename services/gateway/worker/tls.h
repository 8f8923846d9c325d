/* The worker's two roles in TLS: any host to its guest, and a careful client to origins. */
#pragma once

#include "connection.h"

/* Reads the trusted roots. Once, before there is a worker, so that all share them. */
int tls_prepare(struct error *err);

/*
 * 1 if the worker has a certificate to sign with. 0 if it is getting one, after which every connection is
 * pumped. Fails for a moment after the gateway has had none.
 */
int tls_can_sign(struct error *err);

/* `speaks` is what ALPN is to choose, or 0. */
SSL *tls_for_guest(const struct host *host, unsigned speaks);
/* `speaks` is what it offers. */
SSL *tls_for_origin(const struct host *host, unsigned speaks);
/* What the two have agreed on. */
unsigned tls_speaks(const SSL *tls);
/* Why a handshake with an origin failed: -EKEYREJECTED for its certificate. */
int tls_explain(const SSL *tls, unsigned long failure, struct error *err);
