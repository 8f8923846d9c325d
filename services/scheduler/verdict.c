#include "verdict.h"

enum verdict verdict_on_report(Berth__State recorded, Berth__State reported, bool current,
                               const char *failure_code) {
    if (reported == BERTH__STATE__STATE_UNKNOWN)
        return VERDICT_NOTHING;
    if (!current || recorded == BERTH__STATE__STATE_DELETED)
        return reported == BERTH__STATE__STATE_DELETED ? VERDICT_NOTHING : VERDICT_EVICT;
    /* A repeated assignment started it after all. After a crash, though, this is an old report, and the disk
     * is wanted. */
    if (recorded == BERTH__STATE__STATE_FAILED && lifecycle_holds_vm(reported) &&
        strcmp(failure_code, FAILURE_CRASHED) != 0)
        return VERDICT_EVICT;
    if (reported == lifecycle_next(recorded, TRIGGER_DONE))
        return VERDICT_DONE;
    if (reported == lifecycle_next(recorded, TRIGGER_LOST))
        return VERDICT_LOST;
    return VERDICT_NOTHING;
}
