#include "model/lifecycle.h"

#define S STATE

static const Berth__State NEXT[][TRIGGER_COUNT] = {
    /* clang-format off */
    /*                PAUSE       SUSPEND        STOP         WAKE          DELETE       LOAD          BOOT         DONE          LOST */
    [S(CREATING)]   = {0,          0,             0,           0,            S(DELETING), 0,            0,           S(RUNNING),   S(FAILED)},
    [S(RUNNING)]    = {S(PAUSING), S(SUSPENDING), S(STOPPING), S(RUNNING),   S(DELETING), S(RESTORING), S(STARTING), 0,            S(FAILED)},
    [S(PAUSING)]    = {0,          0,             0,           0,            S(DELETING), 0,            0,           S(PAUSED),    S(FAILED)},
    [S(PAUSED)]     = {S(PAUSED),  S(SUSPENDING), S(STOPPING), S(RESUMING),  S(DELETING), S(RESTORING), S(STARTING), 0,            S(FAILED)},
    [S(RESUMING)]   = {0,          0,             0,           0,            S(DELETING), 0,            0,           S(RUNNING),   S(FAILED)},
    [S(SUSPENDING)] = {0,          0,             0,           0,            S(DELETING), 0,            0,           S(SUSPENDED), S(FAILED)},
    [S(SUSPENDED)]  = {0,          S(SUSPENDED),  S(STOPPING), S(RESTORING), S(DELETED),  S(RESTORING), S(STARTING), 0,            0},
    [S(RESTORING)]  = {0,          0,             0,           0,            S(DELETING), 0,            0,           S(RUNNING),   S(FAILED)},
    [S(STOPPING)]   = {0,          0,             0,           0,            S(DELETING), 0,            0,           S(STOPPED),   S(FAILED)},
    [S(STOPPED)]    = {0,          0,             S(STOPPED),  S(STARTING),  S(DELETED),  S(RESTORING), S(STARTING), 0,            0},
    [S(STARTING)]   = {0,          0,             0,           0,            S(DELETING), 0,            0,           S(RUNNING),   S(FAILED)},
    [S(FAILED)]     = {0,          0,             0,           S(STARTING),  S(DELETING), S(RESTORING), S(STARTING), 0,            0},
    [S(DELETING)]   = {0,          0,             0,           0,            S(DELETING), 0,            0,           S(DELETED),   0},
    [S(DELETED)]    = {0,          0,             0,           0,            S(DELETED),  0,            0,           0,            0},
    /* clang-format on */
};

Berth__State lifecycle_next(Berth__State from, enum trigger trigger) {
    return (size_t)from < COUNT(NEXT) ? NEXT[from][trigger] : S(UNKNOWN);
}

bool lifecycle_sleeps(Berth__State state) {
    state = lifecycle_next(state, TRIGGER_DONE) ?: state;
    return state == S(PAUSED) || state == S(SUSPENDED) || state == S(STOPPED);
}

bool lifecycle_holds_vm(Berth__State state) {
    return lifecycle_next(state, TRIGGER_LOST) == S(FAILED);
}

Berth__State state_from_name(const char *name) {
    return MAX(pb_enum_value(&berth__state__descriptor, name), 0);
}
