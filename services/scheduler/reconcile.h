/* The backstop for lost messages. Its cost follows the work in progress, not the number of sandboxes. */
#pragma once

void reconcile_start(void);
