/* Sandboxes whose ttl is over, and the backstop for lost messages. Its cost follows the work in progress, not
 * the number of sandboxes. */
#pragma once

void reconcile_start(void);
