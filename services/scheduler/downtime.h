/*
 * Time in which no scheduler had the database and the bus counts toward no lease, and no ttl of a run: their
 * holders could not have renewed them.
 */
#pragma once

#include "outbox.h"

/* A longer time between two calls of downtime_discount(), by any scheduler, is an outage. */
#define OUTAGE "interval '5 s'"
/* SQL: there is no outage that has yet to be discounted. */
#define BERTH_IS_UP "(SELECT alive_at > now() - " OUTAGE " FROM uptime)"

/* At start, and then about once a second. */
txn_fn downtime_discount;
