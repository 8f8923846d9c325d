/*
 * Who is calling, and whether the sandbox in the path is theirs. What is not theirs does not exist.
 *
 * A token opens one thing, its scope, until it expires or the key that asked for it is revoked:
 * "tok1_<key id>_<expiry in seconds>_<HMAC of the rest and the scope>".
 */
#pragma once

#include "call.h"

/* Loads the token key, and adds edge.bootstrap_key. */
void auth_load(struct db *db);

/* Fills in the caller and the sandbox, then calls `next`; or fails the call. */
void auth_admit(struct call *call, call_fn *next);
/* Looks the sandbox up again. */
call_db_fn auth_locate_sandbox;

/* For the caller to free. */
char *token_make(const struct call *call, const char *scope, int64_t expires_at);
