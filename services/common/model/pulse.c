#include "model/pulse.h"

enum {
    BEATS_MIN = 15,
    /* For a difference that no report led to, as after a restore of the database. */
    BEATS_MAX = 1800
};

bool pulse_beat(struct pulse *pulse) {
    pulse->since++;
    pulse->pause -= pulse->pause > 0;
    if (pulse->pause > 0 || (pulse->agreed && pulse->unchanged && pulse->since < BEATS_MAX))
        return false;
    *pulse = (struct pulse){.pause = BEATS_MIN, .unchanged = true};
    return true;
}

void pulse_answered(struct pulse *pulse, bool inventory_agrees) {
    pulse->agreed |= inventory_agrees;
}

void pulse_broken(struct pulse *pulse) {
    *pulse = (struct pulse){0};
}

void pulse_changed(struct pulse *pulse) {
    pulse->unchanged = false;
}
