/* What users do to credentials and to their organization's key, through the edge. */
#pragma once

#include "db/db.h"

int manage_listen(struct error *err);
/* Removes some credentials of sandboxes that have been deleted. */
void manage_tidy(struct db *db);
