/*
 * Where workers come from: a process that is forked off before the gateway has a thread, a bus credential or
 * any sandbox's policy, and does nothing but fork. So a worker starts in a millisecond, shares its libraries'
 * tables with the others, and inherits nothing of theirs.
 */
#pragma once

#include "base/base.h"

/* Before the process is confined, and before it has an event loop. */
int nursery_start(struct error *err);
/* From then on the gateway ends if the nursery does, whose workers end with it. */
void nursery_watch(void);

/* Returns the socket to a new worker. The first message on it is one byte, and carries the worker's pidfd. */
int nursery_hatch(int listener, int datagrams, struct error *err);
