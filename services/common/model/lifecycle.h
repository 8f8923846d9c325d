/* The one table of a sandbox's transitions, for scheduler and node alike. */
#pragma once

#include "base/pb.h"
#include "common.pb-c.h"

/* The one failure_code of a sandbox that had been running. */
#define FAILURE_CRASHED "vm_crashed"

enum trigger {
    /* Requests. */
    TRIGGER_PAUSE,
    TRIGGER_SUSPEND,
    TRIGGER_STOP,
    TRIGGER_WAKE,
    TRIGGER_DELETE,
    /* The work that the present state stands for has succeeded. */
    TRIGGER_DONE,
    /* The guest is gone, or never came. */
    TRIGGER_LOST,
    TRIGGER_COUNT,
};

/* STATE_UNKNOWN if the trigger cannot happen in that state; `from` if it has nothing to do. */
Berth__State lifecycle_next(Berth__State from, enum trigger trigger);

/* Whether a sandbox in this state counts against its node's capacity. */
bool lifecycle_holds_vm(Berth__State state);

#define STATE_NAME(state) (pb_enum_name(&berth__state__descriptor, state).text)
/* STATE_UNKNOWN for a name that is none. */
Berth__State state_from_name(const char *name);
