/* What a node's word on a sandbox means for the record. Pure. Reports may come late, and twice. */
#pragma once

#include "model/lifecycle.h"

enum verdict {
    VERDICT_NOTHING,
    /* It ends the step that was open. */
    VERDICT_ANSWER,
    /* No step is open, and this is how the sandbox is now. */
    VERDICT_NEWS,
    /* It is the right node, but has done steps that the record lacks, as after a restore of the database. */
    VERDICT_AHEAD,
    /* The node holds something that the record does not want there. strays.h says what becomes of it. */
    VERDICT_UNWANTED,
};

/* One side's view. */
struct standing {
    Berth__State state;
    uint64_t generation, step;
};

struct recorded {
    struct standing standing;
    /* The record names the node that is reporting. */
    bool is_here;
    bool step_is_open;
    /* It has failed, and its node is meant to keep its disk. */
    bool keeps_disk;
};

enum verdict verdict_on_report(struct recorded recorded, struct standing reported);
