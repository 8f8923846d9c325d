/*
 * What is made from the secret that all edges share.
 *
 * A token opens one thing, its scope, until it expires or the key that asked for it is revoked:
 * "tok1_<key id>_<expiry in seconds>_<HMAC of the rest and the scope>".
 *
 * A sandbox also has two tokens for E2B's clients, which last as long as it does:
 * "tok1_<sandbox id>_<grant>_<HMAC of those two>".
 */
#pragma once

#include "call.h"

void tokens_load(struct db *db);

#define TOKEN_PREFIX "tok1_"
/* For the call's process, or else its port. The caller frees it. */
char *token_make(const struct call *call, int64_t expires_at);
/* Leaves the id of the key behind the token in the call. */
int token_check(struct call *call, const char *token, struct error *err);

enum grant {
    /* Its processes, files and ports. */
    GRANT_ACCESS = 'a',
    /* Its ports. */
    GRANT_TRAFFIC = 't',
};
struct id sandbox_token(const char *sandbox_id, enum grant grant);
/* The sandbox that the token opens with that grant; empty if there is none. */
struct id sandbox_token_check(const char *token, enum grant grant);

/* The same for every attempt of one request, and known only to who has the caller's key and an edge's. */
struct id key_derive(const struct call *call);
