/* Who is calling, and whether the sandbox in the path is theirs. What is not theirs does not exist. */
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

/* On a worker, for a call that has proved its right to the sandbox without a key. */
call_db_fn auth_take_sandbox;
