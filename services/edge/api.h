/*
 * The steps that every request goes through before its handler: route, authenticate and find its
 * sandbox, read the body, replay or claim its Idempotency-Key, and wait for the sandbox to run.
 */
#pragma once

#include "call.h"

void api_serve(struct http_request *http);
/* The same for a builder's request, which no rate limit holds up. */
void api_serve_builder(struct http_request *http);
/* A call with a local request, whose caller and body are filled in. */
void api_serve_local(struct call *call);
void api_refuse(struct http_request *http, int status, const char *why);
