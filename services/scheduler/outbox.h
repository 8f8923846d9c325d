/*
 * A transaction that owes the bus messages. They are written to the outbox table with it, published
 * once it has committed, and deleted once JetStream has them. What a crash leaves is sent again.
 */
#pragma once

#include "base/id.h"
#include "bus.pb-c.h"
#include "bus/bus.h"
#include "db/db.h"

struct txn {
    struct db *db;
    /* That of the operation being worked on, for its assignments. */
    char request_id[65];
    struct letter *letters;
    struct follow_up *follow_ups, *remedy;
};

typedef void txn_fn(struct txn *txn, void *ctx);
/* As db_transact(). */
void txn_run(txn_fn *work, done_fn *done, void *ctx);

/* As db_transact_now(). Its messages are left for a running scheduler to send. */
int txn_run_now(txn_fn *work, void *ctx, struct error *err);
/* Runs `work` with that id, in a transaction of its own, once this one has committed. It may be lost. */
void txn_follow_up(struct txn *txn, txn_fn *work, const char *id);

/* The same, but only if this one fails in a way that a retry would not mend. It replaces an earlier one. */
void txn_on_failure(struct txn *txn, txn_fn *work, const char *id);

void outbox_add(struct txn *txn, const char *subject, const ProtobufCMessage *message);
/* It also goes into the events table. */
void outbox_add_event(struct txn *txn, const char *subject, const Berth__Event *event);
/* Takes on a batch of the rows that should have gone by now. */
void outbox_retry(struct txn *txn);
