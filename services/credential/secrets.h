/* Values, in whichever vault each was put. A row of `secrets` stands for one, and is all that a credential
 * refers to. */
#pragma once

#include "backends.h"
#include "base/id.h"

/* That the vault which `credential.vault` names is set up. */
int secrets_check(struct error *err);

/*
 * A vault takes no part in a transaction, so a value's row is committed before the value is written. Whatever
 * fails afterwards, the row leads to the value, which is removed unless a credential soon refers to it.
 *
 * secret_reserve() commits the transaction so far, so it comes before any lock or change. secret_put() or
 * secret_cancel() follows.
 */
struct id secret_reserve(struct db *db, const char *organization_id);
/* Into the vault that `credential.vault` names. */
int secret_put(struct db *db, const char *id, struct bytes value, struct error *err);
/* Only if secret_put() has not been tried. */
void secret_cancel(struct db *db, const char *id);
/* The caller wipes *value. */
int secret_get(struct db *db, const char *id, struct bytes *value, struct error *err);
/* A credential has ceased to refer to it. */
void secret_release(struct db *db, const char *id);
/* Removes one that nothing refers to. False if there was none to look at. */
bool secrets_collect_one(struct db *db);
