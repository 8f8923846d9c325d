/* What a node's word on a sandbox means for the record. Pure. Reports may come late, and twice. */
#pragma once

#include "model/lifecycle.h"

enum verdict {
    VERDICT_NOTHING,
    VERDICT_DONE,
    VERDICT_LOST,
    /* The node holds something that the record does not want there. */
    VERDICT_EVICT,
};

/* `current`: the report is from the record's node and generation. */
enum verdict verdict_on_report(Berth__State recorded, Berth__State reported, bool current,
                               const char *failure_code);
