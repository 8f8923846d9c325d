/* The rows of snapshots. schemas/migrations/0003_lifecycle.sql has their rules, and collect.h their end. */
#pragma once

#include "crypto/crypto.h"
#include "model/spec.h"
#include "sandboxes.h"

#define MARK_DELETED                                                                                         \
    "UPDATE snapshots SET state = 'deleted', sealed_env = NULL, label = NULL, collect_at = now()"

struct snapshot {
    struct id id, image_id, sandbox_id, family_id, node_id;
    Berth__Kind kind;
    bool durable;
    struct sha256 manifest_sha256;
    Berth__Resources resources;
    char template[320], digest[80], platform[160];
    struct bytes sealed_env;
    Berth__NetworkPolicy *network_policy;
};
#define AUTO_SNAPSHOT AUTO(snapshot_done) struct snapshot
void snapshot_done(struct snapshot *snapshot);

/* One that the project can see. It cannot be deleted until this transaction ends. */
int snapshot_find(struct txn *txn, const char *project_id, const char *id, struct snapshot *out,
                  struct error *err);
/* The sandbox's newest durable one, deleted or not. */
int snapshot_find_anchor(struct txn *txn, const struct sandbox *sandbox, struct snapshot *out,
                         struct error *err);

/* A pending row, which becomes the sandbox's `working_id`. */
int snapshot_begin(struct txn *txn, struct sandbox *sandbox, const Berth__SnapshotSandbox *asked,
                   Berth__Origin origin, struct error *err);
/* A new one with the data of the sandbox's anchor. Returns its id. */
struct id snapshot_repeat(struct txn *txn, const struct sandbox *sandbox,
                          const Berth__SnapshotSandbox *asked);

/* Marks the pending one as ready. If `durable`, it replaces the automatic ones before it, unless it is a
 * crash's disk, which may be torn. False if its receipt is missing. */
bool snapshot_confirm(struct txn *txn, struct sandbox *sandbox, const Berth__Outcome *outcome, bool durable);
/* Gives up the pending one. */
void snapshot_abandon(struct txn *txn, struct sandbox *sandbox);

/* A row for the disk, of that size, that a node has of an older run. Returns its id. */
struct id snapshot_begin_salvage(struct txn *txn, const struct sandbox *sandbox, const char *node_id,
                                 const Berth__Resources *size);
/* Also for one that was `away` on that node. False if its receipt is missing. */
bool snapshot_confirm_salvage(struct txn *txn, const struct sandbox *sandbox, const char *id,
                              const Berth__Outcome *outcome);

/* Makes the rows of the sandbox's local snapshots agree with its node's list. */
void snapshots_sync_local(struct txn *txn, const struct sandbox *sandbox, Berth__Image *const *images,
                          size_t count);
/* For a sandbox that is deleted: all but those that were asked for. */
void snapshots_drop_automatic(struct txn *txn, struct sandbox *sandbox);
/* Those that a node, which was lost, has not uploaded and now never will. */
void snapshots_drop_away(struct txn *txn, const char *sandbox_id, const char *node_id);
/* Sets the id of its sandbox. */
int snapshot_delete(struct txn *txn, const char *project_id, const char *id, struct id *sandbox_id,
                    struct error *err);
void snapshot_discard_from_node(struct txn *txn, const char *node_id, const char *image_id);

/* From the columns vcpu, memory_mib and disk_mib. */
Berth__Resources resources_from_row(struct row row);
/* An SQL array of those that are valid snapshot ids. The caller frees it. */
char *id_array(char *const *ids, size_t count);
