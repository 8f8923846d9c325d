/* The operations that freeze a sandbox or take its snapshot, and the steps that leaving.h shares with them.
 */
#pragma once

#include "operations.h"
#include "uploads.h"

/* Has the node take the snapshot, which becomes the `working_id`, and upload it unless it is local.
 * `grace_ms` is that of Save. */
int save_assign(struct txn *txn, struct sandbox *sandbox, const struct op *op,
                const Berth__SnapshotSandbox *asked, Berth__Origin origin, int64_t grace_ms,
                struct error *err);
/* The node has answered that step. */
int save_confirm(struct txn *txn, struct sandbox *sandbox, const Berth__Report *report, struct error *err);

/* Has the node upload the next of its local snapshots. False if there is none. It uses the operation's
 * progress. */
bool save_assign_upload(struct txn *txn, struct sandbox *sandbox, struct op *op, enum upload_scope scope);
/*
 * The node has answered that step, with an outcome or else with `err`. It fails unless the snapshot is now
 * durable, or has been deleted.
 */
int save_end_upload(struct txn *txn, struct sandbox *sandbox, const struct op *op,
                    const Berth__Outcome *outcome, struct error *err);
