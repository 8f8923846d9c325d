/* Ends the workload in good order: when the host asks, and before a reboot or a power-off from within. */
#pragma once

#include "dispatch.h"

/* From now SIGTERM reboots the guest, and SIGUSR1 and SIGUSR2 power it off, as with busybox's init. */
void shutdown_watch_signals(void);

serve_fn serve_terminate;
