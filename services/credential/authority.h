/* The installation's root certificate, and the certificates with which the gateway's workers sign. */
#pragma once

#include "db/db.h"

/* Makes the root if there is none. Once, before the rest. */
void authority_load(struct db *db, void *unused);
int authority_listen(struct error *err);
