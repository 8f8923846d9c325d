/* A server's sockets, with TLS or without. */
#pragma once

#include <event2/bufferevent.h>
#include <openssl/types.h>

#include "base/base.h"

/* Without a certificate. */
SSL_CTX *tls_new(void);
/* From files in PEM. It lasts as long as the process. */
int tls_load(const char *chain_file, const char *key_file, SSL_CTX **out, struct error *err);

/* Takes a connection over. `tls` may be NULL. */
struct bufferevent *socket_accept(SSL_CTX *tls, int fd);
bool socket_is_secure(struct bufferevent *socket);
/* Tells the peer that no more will come. The output must have been flushed. */
void socket_end_output(struct bufferevent *socket);
