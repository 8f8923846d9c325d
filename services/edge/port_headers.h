/*
 * What crosses between a client and a server in the guest.
 *
 * Berth's keys and tokens never go in. What comes out must not act on the API's origin: under a
 * host name of its own it cannot, and under the API's own path it gets a policy that gives it an
 * origin of none, and loses every header that speaks for a whole origin.
 */
#pragma once

#include "call.h"
#include "http/response.h"

/* In the query, and as a cookie. */
#define PORT_TOKEN_NAME "berth_token"
#define PORT_TOKEN_HEADER "X-Berth-Token"

/* The key or token that the request has, for the caller to free; or NULL. */
char *port_credential(const struct call *call);
bool request_is_https(const struct http_request *http);

/* The protocol that the client asks to switch to, or NULL. */
const char *port_upgrade(const struct call *call);

/* A body of unknown length is announced as chunked. */
void port_write_request_head(const struct call *call, struct evbuffer *out);
void port_add_response_headers(struct call *call, const struct http_response *response);
