/* Deleting a sandbox. operations.c has cancelled whatever was in progress. */
#include "operations.h"

static int start(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    Berth__State next = lifecycle_next(sandbox->state, TRIGGER_DELETE);
    /* A second delete ends together with the first. */
    bool begun = *sandbox->operation_id.text;
    /* No node has it, or none that could say so. */
    if (!*sandbox->node_id.text || sandbox->lost_state)
        next = STATE(DELETED);
    if (next != sandbox->state)
        sandbox_enter(txn, sandbox, next);
    if (next == STATE(DELETED))
        return OP_SUCCEEDED;
    if (!begun)
        sandbox_assign_eviction(txn, sandbox);
    return OP_GOES_ON;
}

static int finish(struct txn *txn, struct sandbox *sandbox, struct op *op, const Berth__Report *report,
                  struct error *err) {
    sandbox_enter(txn, sandbox, STATE(DELETED));
    return OP_SUCCEEDED;
}

const struct op_kind OP_DELETE = {"delete_sandbox", start, finish};
