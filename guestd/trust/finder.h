/* Finds the files that places.h knows: those that are on the disk, and those that come later. */
#pragma once

#include "places.h"

/* `directory` is open for the length of the call. */
typedef void found_fn(enum place place, int directory, const char *name);

/* Looks through the disk, without what is mounted on it. */
void finder_search(found_fn *found);

/* A descriptor that is readable once a file has been written, linked or moved anywhere on the disk; or -1. */
int finder_watch(void);
/* Takes the events that wait. False if the kernel's queue has overflowed, so that some are lost. */
bool finder_take_events(int watch, found_fn *found);
