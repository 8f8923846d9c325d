/*
 * The operations of one sandbox. They run one at a time, in the order that they were accepted; only a
 * delete goes ahead, and a network policy while the sandbox has no VM. Each kind has a table entry of two
 * functions, and operations.c does the rest.
 */
#pragma once

#include "sandboxes.h"
#include "json/json.h"

struct op {
    struct id id;
    const struct op_kind *kind;
    /* See Operation in bus.proto. */
    const char *cause;
    /* NULL for one that Berth began by itself. */
    const Berth__Command *command;
    /* The fork that it is part of; may be NULL. */
    const char *parent_id;
    /* Between its steps: what the last one left as its result, as JSON. */
    const char *progress;

    /* For the kind's functions to set. The result is taken over; of one that goes on, it is stored as its
     * progress. */
    json_t *result;
    const char *event_type;
    char *event_detail;
    /* It goes on in queue.h; or with the id of a build, in pulls.h. */
    bool waits;
    const char *pull_id;
    /* It has no more steps, and the next operation goes ahead. */
    bool aside;
    const Berth__ExecResult *exec_result;
};

enum {
    OP_GOES_ON,
    OP_SUCCEEDED
};

/* Its functions return one of the above, or fail the operation. */
struct op_kind {
    const char *name;
    /* If it fails, it has changed nothing. */
    int (*start)(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err);
    /* The node has done the step. NULL if that is all there was to do. */
    int (*finish)(struct txn *txn, struct sandbox *sandbox, struct op *op, const Berth__Report *report,
                  struct error *err);
    /* It is refused while the organization's key is revoked. */
    bool needs_key;
    /* It is `aside` from its start. */
    bool runs_aside;
    /* The step has failed with `err`. NULL if that always fails the operation. */
    int (*step_failed)(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err);
};
extern const struct op_kind OP_CREATE, OP_DELETE, OP_PAUSE, OP_SUSPEND, OP_STOP, OP_WAKE, OP_SNAPSHOT,
    OP_ROLLBACK, OP_FORK, OP_RECOVER, OP_UPLOAD, OP_APPLY_POLICY, OP_SET_NETWORK_POLICY, OP_EXEC, OP_ADOPT,
    OP_STORE_DISK;

/*
 * Starts it, or queues it. One that could start and is refused leaves no row if it was requested, and
 * a failed one otherwise. The caller frees *out, and may pass NULL.
 */
int operation_submit(struct txn *txn, struct sandbox *sandbox, struct op op, Berth__Operation **out,
                     struct error *err);
/* One that Berth begins by itself, behind those that wait. */
void operation_enqueue(struct txn *txn, struct sandbox *sandbox, const struct op_kind *kind,
                       const char *cause);
/* The row of one that needed no node and has succeeded. The caller frees the result. */
Berth__Operation *operation_record_done(struct txn *txn, const Berth__Command *command, const char *kind,
                                        const char *sandbox_id, const char *snapshot_id, const char *result);

/* The node has answered the open step. */
void operation_take_answer(struct txn *txn, struct sandbox *sandbox, const Berth__Report *report);
/* Ends the one in progress, with `err` or else with `result`, which it takes over. */
void operation_end(struct txn *txn, struct sandbox *sandbox, const char *state, const struct error *err,
                   json_t *result);
/* Ends one that runs aside. */
void operation_end_aside(struct txn *txn, struct sandbox *sandbox, struct op *op, const struct error *err);
/* The one in progress has waited for room, and now has it. The caller frees the result. */
Berth__Operation *operation_proceed(struct txn *txn, const struct sandbox *sandbox);
/* Starts those that wait, until one needs its node. */
void operations_advance(struct txn *txn, struct sandbox *sandbox);

/* For a start function: fails unless the table allows the trigger. OP_SUCCEEDED if it has nothing to do. */
int operation_check(const struct sandbox *sandbox, enum trigger trigger, const char *verb, struct error *err);

/* SQL for a row whose node is to be asked again: after 3 s, then less and less often, down to once a minute.
 */
#define UNANSWERED                                                                                           \
    "assigned_at < now() - least(interval '3 s' + (assigned_at - started_at) / 4, interval '1 min')"
