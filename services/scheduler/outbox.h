/*
 * A transaction that owes the bus messages. They are written to the outbox table with it, published
 * once it has committed, and deleted once JetStream has them. What a crash leaves is sent again.
 */
#pragma once

#include "bus/bus.h"
#include "db/db.h"

struct txn {
    struct db *db;
    struct letter *letters;
};

typedef void txn_fn(struct txn *txn, void *ctx);
/* As db_transact(). */
void txn_run(txn_fn *work, done_fn *done, void *ctx);

void outbox_add(struct txn *txn, const char *subject, const ProtobufCMessage *message);
/* Takes on a batch of the rows that should have gone by now. */
void outbox_retry(struct txn *txn);
