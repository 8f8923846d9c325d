/* The numbered migrations of schemas/migrations, which are part of the program. */
#pragma once

#include "db/db.h"

/* Applies those that the database lacks, beside services that are running. Each only adds, so that the
 * version before goes on working. */
int migrations_apply(struct error *err);
/* Fails the work if any is missing. */
void migrations_require(struct db *db);
