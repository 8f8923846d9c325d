/* The record of what was done with credentials and organizations' keys. It never has a value. */
#pragma once

#include "db/db.h"

/* All but the organization, the actor and the action may be NULL or empty. */
struct audit {
    const char *organization_id, *project_id, *actor, *action;
    const char *credential_id, *name, *sandbox_id, *host;
};

/* As refused, for the reason in `err`, if `result` is negative. Returns `result`. */
int audit_record(struct db *db, struct audit entry, int result, const struct error *err);
/* Removes some entries that are too old. Returns whether there may be more. */
bool audit_tidy(struct db *db);
