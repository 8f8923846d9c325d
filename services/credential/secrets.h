/* Values, in whichever vault each was put. A row of `secrets` stands for one, and is all that a credential
 * refers to. */
#pragma once

#include "backends.h"
#include "base/id.h"

/* That the vault which `credential.vault` names is set up. */
int secrets_check(struct error *err);

/*
 * Into that vault. If the transaction commits and no credential soon refers to it, it is removed again. If
 * the transaction does not, a remote vault may keep the value, with no row by which to find it.
 */
int secret_put(struct db *db, const char *organization_id, struct bytes value, struct id *id,
               struct error *err);
/* The caller wipes *value. */
int secret_get(struct db *db, const char *id, struct bytes *value, struct error *err);
/* A credential has ceased to refer to it. */
void secret_release(struct db *db, const char *id);
/* Removes one that nothing refers to. False if there was none to look at. */
bool secrets_collect_one(struct db *db);
