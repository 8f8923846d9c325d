/* The numbered migrations of schemas/migrations, which are part of the program. */
#pragma once

#include "db/db.h"

/* Applies those that the database lacks. */
db_work_fn migrations_apply;
/* Fails the work if any is missing. */
void migrations_require(struct db *db);
