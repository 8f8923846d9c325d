#include "verdict.h"

enum verdict verdict_on_report(struct recorded recorded, struct standing reported) {
    struct standing record = recorded.standing;
    bool is_empty = reported.state == STATE(DELETED);
    bool wanted = recorded.is_here && (lifecycle_holds_vm(record.state) || record.state == STATE(DELETING) ||
                                       (record.state == STATE(FAILED) && recorded.keeps_disk));
    if (reported.state == STATE(UNKNOWN))
        return VERDICT_NOTHING;
    if (!wanted)
        return is_empty ? VERDICT_NOTHING : VERDICT_UNWANTED;
    if (!is_empty && (reported.generation > record.generation ||
                      (reported.generation == record.generation && reported.step > record.step)))
        return record.state == STATE(FAILED) ? VERDICT_UNWANTED : VERDICT_AHEAD;
    /* An older VM on the right node is never evicted: a load that fails goes back to it. */
    if (reported.generation != record.generation || reported.step != record.step)
        return VERDICT_NOTHING;
    if (record.state == STATE(DELETING))
        return is_empty ? VERDICT_ANSWER : VERDICT_NOTHING;
    return recorded.step_is_open ? VERDICT_ANSWER : VERDICT_NEWS;
}
