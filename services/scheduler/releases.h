/* An organization's releases. One stays while it has a name, or a sandbox, a snapshot or another release is
 * of it. */
#pragma once

#include "db/template.h"
#include "snapshots.h"

/* As release_find(). It is not collected before this transaction ends. */
int release_hold(struct db *db, const char *organization_id, const char *reference, struct release *out,
                 struct error *err);
/* For the caller to free; NULL if the template is built in. */
Berth__Release *release_read(struct db *db, const char *digest);

/* Of the snapshot's disk, unless there is one just like it. It is held, and has no name yet. */
int release_make(struct txn *txn, const char *organization_id, const struct snapshot *snapshot,
                 const Berth__PutTemplate *asked, struct release *out, struct error *err);

/* Deletes those that nothing needs, and the build steps that have expired. */
void releases_collect(struct txn *txn);
