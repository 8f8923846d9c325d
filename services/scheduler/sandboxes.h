/*
 * A sandbox's row, and the events and assignments that follow from it. A handler locks the row,
 * changes this copy of it, and stores it once.
 *
 * Locks are taken in the order: command, sandbox, its operations and snapshots, quota, node. A new sandbox
 * takes its node first, but nobody can be waiting for its row.
 */
#pragma once

#include "base/id.h"
#include "bus.pb-c.h"
#include "channel/message.h"
#include "model/lifecycle.h"
#include "node.pb-c.h"
#include "outbox.h"

/* schemas/migrations describes the columns. An id that is NULL there is empty here. */
struct sandbox {
    struct id id, organization_id, project_id, node_id, operation_id;
    struct id family_id, base_id, anchor_id, working_id;
    Berth__State state, previous_state, lost_state;
    uint64_t generation, version, epoch, step;
    int64_t revision, queued, execs, forks, crashes, crashed_at, expires_at, expiry_due_at, store_at,
        lease_ms;
    bool reserved, require_kvm, frozen_for_key, bare;
    char digest[80], failure_code[64];
    Berth__Resources resources;
    Berth__Policy policy;
    /* sandbox_store() does not write it. */
    Berth__NetworkPolicy *network_policy;
    struct bytes sealed_env, assignment;
    /* The state that the last event gave. */
    Berth__State announced;
};
#define AUTO_SANDBOX AUTO(sandbox_done) struct sandbox
void sandbox_done(struct sandbox *sandbox);

#define SANDBOX_COLUMNS                                                                                                 \
    "id, organization_id, project_id, node_id, operation_id, family_id, base_id, anchor_id, working_id, "               \
    "state, previous_state, lost_state, generation, version, epoch, step, revision, queued, execs, crashes, reserved, " \
    "bare, require_kvm, template_digest, failure_code, vcpu, memory_mib, disk_mib, policy, sealed_env, "                \
    "frozen_for_key, network_policy, assignment, micros(crashed_at) AS crashed_at, micros(expires_at) AS expires_at, "  \
    "micros(expiry_due_at) AS expiry_due_at, forks, micros(store_at) AS store_at, lease_ms"
/* False if there is no such row. */
bool sandbox_from_row(struct row row, struct sandbox *out);
bool sandbox_lock(struct txn *txn, const char *id, struct sandbox *out);
/*
 * sandbox_from_row() for a repair, whose query must have the condition UNTROUBLED. If the transaction fails,
 * that passes the sandbox over for a minute, so that it holds up no other.
 */
bool sandbox_take_for_repair(struct txn *txn, struct row row, struct sandbox *out);
#define UNTROUBLED "coalesce(troubled_until < now(), true)"
void sandbox_store(struct txn *txn, const struct sandbox *sandbox);

/* Once the state has no VM, its room on the node is given back and its local snapshots are gone. */
void sandbox_enter(struct txn *txn, struct sandbox *sandbox, Berth__State state);
void sandbox_fail(struct txn *txn, struct sandbox *sandbox, const char *code, const char *message);
/* It has failed, and its node is meant to keep its disk and its local snapshots. */
bool sandbox_keeps_disk(const struct sandbox *sandbox);
/* It is in a new VM, of whatever kind its node now makes. */
void sandbox_take_vmm(struct txn *txn, const struct sandbox *sandbox);
/* From now; NEVER takes the limit away. */
void sandbox_set_ttl(struct sandbox *sandbox, int64_t ttl_ms);

/* Sends an event for the sandbox as it stands. Any of the three may be NULL; the type then follows from the
 * state. */
void sandbox_announce(struct txn *txn, struct sandbox *sandbox, const char *type, Berth__Operation *operation,
                      const char *detail_json);

#define ASSIGNMENT(WORK, member, value)                                                                      \
    (&(Berth__Assignment){.base = PROTOBUF_C_MESSAGE_INIT(&berth__assignment__descriptor),                   \
                          .work_case = BERTH__ASSIGNMENT__WORK_##WORK,                                       \
                          .member = (value)})

/* Gives the sandbox's node its next step: the work in `assignment`, which this fills in. */
void sandbox_assign(struct txn *txn, struct sandbox *sandbox, Berth__Assignment *assignment);
/* The next step is to leave its node. */
void sandbox_assign_eviction(struct txn *txn, struct sandbox *sandbox);
/* Sends the step that is unanswered again; or else what the record says, which the node answers too. */
void sandbox_ask(struct txn *txn, const struct sandbox *sandbox);
/* Sends the work to a node, as that step of that generation, and records nothing. */
void sandbox_tell(struct txn *txn, const struct sandbox *sandbox, const char *node_id, uint64_t generation,
                  uint64_t step, Berth__Assignment *assignment);
/* Has a node end a run, and remove its disk. See strays.h for one that may hold work. */
void sandbox_evict(struct txn *txn, const struct sandbox *sandbox, const char *node_id, uint64_t generation);

/*
 * Ends a FROM that has rows `o` with a sandbox_id: takes, as `s`, one of their sandboxes that meets the
 * condition and is neither locked nor troubled. With a plain join the planner may go through all sandboxes,
 * hoping for an early match.
 */
#define LOCK_ITS_SANDBOX(condition)                                                                          \
    "LATERAL (SELECT " SANDBOX_COLUMNS " FROM sandboxes WHERE id = o.sandbox_id AND " condition              \
    " AND " UNTROUBLED " FOR UPDATE SKIP LOCKED) s LIMIT 1"
