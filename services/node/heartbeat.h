/* Tells the scheduler that the node is there, what room it has, and now and then all that it holds. */
#pragma once

/* Starts the beat, or brings the next one forward. That one carries the inventory. */
void heartbeat_now(void);
/* A sandbox has changed, so an inventory is due again. */
void heartbeat_note_change(void);
