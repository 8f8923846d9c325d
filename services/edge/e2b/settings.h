/*
 * What is stored with a sandbox that an E2B client has made, or given a network. Format 1 is a JSON object of
 * `format`, `allowInternetAccess` and `network`, which has `allowPublicTraffic`, `maskRequestHost`,
 * `allowOut` and `denyOut`. Each is as the client gave it. Every function takes NULL for a sandbox that has
 * none.
 */
#pragma once

#include "call.h"

#define INTERPRETER_PORT 49999
#include "model/spec.h"

/* Into the call's `e2b`. Settings that cannot be read count as none, which opens no port and stalls no call.
 */
void e2b_settings_load(struct call *call, const char *text);

bool e2b_port_is_public(const json_t *settings, int port);
/* For the caller to free; NULL if the Host header is to stay. */
char *e2b_masked_host(const json_t *settings, int port);

/* One of a sandbox's tokens in E2B's headers, or NULL. */
const char *e2b_port_token(const struct http_request *http);

#define E2B_VARIABLES "E2B_SANDBOX E2B_SANDBOX_ID E2B_TEMPLATE_ID"
/* To the call's `placeholders`. */
void e2b_add_variables(struct call *call, const char *template);
