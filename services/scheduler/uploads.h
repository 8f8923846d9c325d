/* What a node is to upload, what that may refer to, and its receipt. One step uploads one snapshot. */
#pragma once

#include "sandboxes.h"

/* All that it may refer to is kept from collection. The caller frees the result. */
Berth__Upload *upload_plan(struct txn *txn, const struct sandbox *sandbox, const char *snapshot_id);
/* Makes durable what the outcome has receipts for. False unless that snapshot is among them. */
bool upload_confirm(struct txn *txn, const struct sandbox *sandbox, const char *snapshot_id,
                    const Berth__Outcome *outcome);

enum upload_scope {
    /* The disks that crashes have left. */
    UPLOAD_CRASHED,
    /* Those, and the snapshots that were asked for: all that must not stay behind on a node. */
    UPLOAD_ALL
};
/* The oldest of the sandbox's that is only on that node; or an empty id. */
struct id upload_next(struct txn *txn, const struct sandbox *sandbox, const char *node_id,
                      enum upload_scope scope);
