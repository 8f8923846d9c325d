/*
 * When a node's heartbeat carries its inventory: at once after a break, then for as long as it and the record
 * may differ. So a node whose sandboxes rest costs the same however many it has. Pure.
 */
#pragma once

#include "base/base.h"

enum {
    PULSE_MS = 2000
};

/* Starts out zeroed. */
struct pulse {
    /* Beats until an inventory may go, and since the last. */
    int pause, since;
    /* The scheduler has found the last one right; and whether nothing has changed since it was taken. */
    bool agreed, unchanged;
};

/* For each beat: whether it carries the inventory. */
bool pulse_beat(struct pulse *pulse);
void pulse_answered(struct pulse *pulse, bool inventory_agrees);
/* Whatever has kept the scheduler from answering may have cost it a report too. */
void pulse_broken(struct pulse *pulse);
void pulse_changed(struct pulse *pulse);
