/* The log of what the gateways decided. */
#pragma once

#include "db/db.h"

int decisions_listen(struct error *err);
/* Deletes up to `limit` of those that are older than the log keeps. The caller frees the result. */
PGresult *decisions_expire(struct db *db, int64_t limit);
