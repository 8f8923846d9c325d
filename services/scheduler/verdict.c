#include "verdict.h"

enum verdict verdict_on_report(Berth__State recorded, Berth__State reported, bool current) {
    if (reported == BERTH__STATE__STATE_UNKNOWN)
        return VERDICT_NOTHING;
    if (!current || recorded == BERTH__STATE__STATE_DELETED)
        return reported == BERTH__STATE__STATE_DELETED ? VERDICT_NOTHING : VERDICT_EVICT;
    if (reported == lifecycle_next(recorded, TRIGGER_DONE))
        return VERDICT_DONE;
    if (reported == lifecycle_next(recorded, TRIGGER_LOST))
        return VERDICT_LOST;
    return VERDICT_NOTHING;
}
