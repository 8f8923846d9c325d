/*
 * Who is calling, and whether the sandbox in the path is theirs. What is not theirs does not exist.
 *
 * A token opens one thing, its scope, until it expires or the key that asked for it is revoked:
 * "tok1_<key id>_<expiry in seconds>_<HMAC of the rest and the scope>".
 *
 * A sandbox also has two tokens for E2B's clients, which last as long as it does:
 * "tok1_<sandbox id>_<grant>_<HMAC of those two>".
 */
#pragma once

#include "call.h"

/* Loads the token key, and adds edge.bootstrap_key. */
void auth_load(struct db *db);

/* Takes the key or token from the request. False if it has none. */
bool auth_read_credential(struct call *call);
/* Fills in the caller and the sandbox, then calls `next`; or fails the call. */
void auth_admit(struct call *call, call_fn *next);

/* An admin of the default organization, who looks after all. */
bool is_operator(const struct call *call);
/* SQL for a row of api_keys. */
#define KEY_IS_VALID "revoked_at IS NULL AND coalesce(expires_at > now(), true)"
/* The same for every attempt of one request, and known only to who has the caller's key and an edge's. */
struct id auth_derive_key(const struct call *call);

#define TOKEN_PREFIX "tok1_"
/* For the call's process, or else its port. The caller frees it. */
char *token_make(const struct call *call, int64_t expires_at);

enum grant {
    /* Its processes, files and ports. */
    GRANT_ACCESS = 'a',
    /* Its ports. */
    GRANT_TRAFFIC = 't',
};
struct id sandbox_token(const char *sandbox_id, enum grant grant);
/* The sandbox that the token opens with that grant; empty if there is none. */
struct id sandbox_token_check(const char *token, enum grant grant);
/* On a worker, for a call that has proved its right to the sandbox without a key. */
call_db_fn auth_take_sandbox;
