/*
 * A worker: the process that reads one sandbox's traffic. It has that sandbox's two sockets and its policy.
 * It can open no file and make no socket, so even one that has been taken over reaches only what the gateway
 * dials for it.
 */
#pragma once

#include "base/base.h"

/* What all workers share. Blocks. */
int worker_prepare(struct error *err);
/* In a new process, which has no event loop yet. */
_Noreturn void worker_run(int control, int listener, int datagrams);
