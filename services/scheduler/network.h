/* A sandbox's network policy, and the log of what the gateways decided. */
#pragma once

#include "db/db.h"

int network_listen(struct error *err);
/* Drops some of the decisions that are older than the log keeps. */
void network_tidy(struct db *db);
