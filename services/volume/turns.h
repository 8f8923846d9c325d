/* Threads that work on the same object or cache entry go one after the other. */
#pragma once

#include "base/base.h"

/* Waits for whoever has that name, whose work is bounded by the store's timeouts. */
struct turn *turn_take(const char *name);
/* NULL if another has it. */
struct turn *turn_try(const char *name);
void turn_end(struct turn *turn);

DEFINE_CLEANUP(struct turn, turn_end)
#define AUTO_TURN __attribute__((unused)) AUTO(turn_end_at)
