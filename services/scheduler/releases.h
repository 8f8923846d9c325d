/*
 * An organization's releases. One stays while it is a template's or a pulled image's, or while a sandbox, a
 * snapshot or another release is of it.
 */
#pragma once

#include "db/template.h"
#include "snapshots.h"

/* As release_find(). It is not collected before this transaction ends. */
int release_hold(struct db *db, struct owner owner, const char *reference, struct release *out,
                 struct error *err);
/* For the caller to free; NULL if the template is built in. */
Berth__Release *release_read(struct db *db, const char *digest);

/* Of the snapshot's disk, unless there is one just like it. It is held, and has no name yet. */
int release_make(struct db *db, const char *organization_id, const struct snapshot *snapshot,
                 const Berth__PutTemplate *asked, struct release *out, struct error *err);
/* The same, of the disk of a release that is held. `out` may be `source`. */
int release_vary(struct db *db, const struct release *source, const Berth__PutTemplate *asked,
                 struct release *out, struct error *err);

/* Deletes those that nothing needs, and the build steps that have expired. */
void releases_collect(struct txn *txn);
