/* The one table of a sandbox's transitions, for scheduler and node alike. */
#pragma once

#include "base/pb.h"
#include "common.pb-c.h"

#define STATE(name) BERTH__STATE__STATE_##name

/* The one failure_code of a sandbox whose node still has its disk. */
#define FAILURE_CRASHED "vm_crashed"
#define FAILURE_LOST "vm_lost"
#define FAILURE_NODE_LOST "node_lost"
#define FAILURE_START "start_failed"
#define FAILURE_START_TIME "start_timed_out"

enum trigger {
    /* Requests. */
    TRIGGER_PAUSE,
    TRIGGER_SUSPEND,
    TRIGGER_STOP,
    TRIGGER_WAKE,
    TRIGGER_DELETE,
    /* A rollback or a recovery, from a full snapshot or from a disk. */
    TRIGGER_LOAD,
    TRIGGER_BOOT,
    /* The work that the present state stands for has succeeded. */
    TRIGGER_DONE,
    /* The guest is gone, or never came. */
    TRIGGER_LOST,
    TRIGGER_COUNT,
};

/* STATE_UNKNOWN if the trigger cannot happen in that state; `from` if it has nothing to do. */
Berth__State lifecycle_next(Berth__State from, enum trigger trigger);

/* Whether it has been put to sleep, or is on its way there. */
bool lifecycle_sleeps(Berth__State state);
/* Whether a sandbox in this state counts against its node's capacity. */
bool lifecycle_holds_vm(Berth__State state);

#define STATE_NAME(state) (pb_enum_name(&berth__state__descriptor, state).text)
/* STATE_UNKNOWN for a name that is none. */
Berth__State state_from_name(const char *name);
