/* What becomes of a sandbox whose guest has gone. */
#pragma once

#include "sandboxes.h"

/* It is at rest, and should have a VM. It is recovered, or fails if this is a crash loop. */
void crash_handle(struct txn *txn, struct sandbox *sandbox, const char *cause);
/* The same for a guest that has itself rebooted or powered off. Its disk is booted, however often. */
void reboot_handle(struct txn *txn, struct sandbox *sandbox);
