/* What users do to credentials and to their organization's key, through the edge. */
#pragma once

#include "db/db.h"

int manage_listen(struct error *err);
/* Removes some credentials of sandboxes that have been deleted. Returns whether there may be more. */
bool manage_tidy(struct db *db);
