/* The operations that give a sandbox a VM: wake and rollback here, and what create and fork share with them.
 */
#pragma once

#include "operations.h"
#include "placement.h"
#include "snapshots.h"

/* What a sandbox of that size needs of a node to start from the snapshot, which may be NULL. It borrows from
 * that. */
struct demand demand_for(const char *digest, const Berth__Resources *resources, bool require_kvm,
                         const struct snapshot *snapshot, bool boot);
/* The same for one that has its row. */
struct demand demand_of(const struct sandbox *sandbox, const struct snapshot *snapshot, bool boot);

/* Adds what the template and the snapshot, which may be NULL, say. The caller frees the result. */
Berth__Load *load_describe(struct db *db, Berth__Load load, Berth__SandboxSpec spec,
                           const struct snapshot *snapshot);
/* Starts a new generation on the sandbox's node. `load` needs only its flags; `snapshot` may be NULL. */
void load_assign(struct txn *txn, struct sandbox *sandbox, Berth__Load load, const struct snapshot *snapshot);
/* load_assign() for a create or a wake that has its room. */
void load_begin(struct txn *txn, struct sandbox *sandbox, const struct snapshot *snapshot, bool boot);
/* The node has it running. */
void load_finish(struct txn *txn, struct sandbox *sandbox);

int check_snapshot_size(const struct snapshot *snapshot, const Berth__Resources *resources, bool boot,
                        struct error *err);
