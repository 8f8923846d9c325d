/*
 * Changes to a sandbox's row, each with the events and assignments that follow from it.
 *
 * Locks are taken in the order: command, sandbox, operation, node. A new sandbox takes its node
 * first, but nobody can be waiting for its row.
 */
#pragma once

#include "base/id.h"
#include "bus.pb-c.h"
#include "model/lifecycle.h"
#include "outbox.h"

/* A locked row. */
struct sandbox {
    struct id id, organization_id, project_id, node_id;
    /* The operation in progress; empty if there is none. */
    struct id operation_id;
    Berth__State state;
    uint64_t generation, version;
    bool reserved;
    char digest[80], failure_code[64];
    Berth__Resources resources;
    struct bytes sealed_env;
};
void sandbox_done(struct sandbox *sandbox);

#define SANDBOX_COLUMNS                                                                                      \
    "id, organization_id, project_id, node_id, operation_id, state, generation, version, reserved, "         \
    "template_digest, failure_code, vcpu, memory_mib, disk_mib, sealed_env"
/* False if there is no such row. */
bool sandbox_from_row(struct row row, struct sandbox *out);
bool sandbox_lock(struct txn *txn, const char *id, struct sandbox *out);

/* Records an operation that has begun. The caller frees the result, which is NULL if the database failed. */
Berth__Operation *operation_begin(struct txn *txn, const Berth__Command *command, const char *kind,
                                  const char *sandbox_id);

/* How the operations in progress end. */
struct outcome {
    const char *state;
    const struct error *error;
    const char *result_json;
};

/*
 * Writes the state, and the operation_id and failure_code that `sandbox` has. With an outcome, every
 * open operation of the sandbox ends that way. Room on the node is given back when the VM is gone.
 */
void sandbox_set_state(struct txn *txn, struct sandbox *sandbox, Berth__State state,
                       const struct outcome *outcome);
void sandbox_fail(struct txn *txn, struct sandbox *sandbox, const char *code, const struct outcome *outcome);

/* Sends an event for the sandbox as it stands. */
void sandbox_announce(struct txn *txn, const struct sandbox *sandbox, Berth__Operation *operation);
/* Tells the sandbox's node what the record says. */
void sandbox_assign(struct txn *txn, const struct sandbox *sandbox);
/* Has a node end a run that the record no longer wants. */
void sandbox_evict(struct txn *txn, const char *node_id, const char *sandbox_id, uint64_t generation);
