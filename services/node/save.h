/* The work of taking a sandbox's snapshot and storing it, and the stages that other work shares with it. */
#pragma once

#include "work.h"

/* Sets the stages for the assignment's Save. */
void save_plan(struct work *work);

/* Both take any work, or NULL. */
bool save_is_at_interval(const struct work *work);
/* A later step has come, so the scheduler has given a snapshot at an interval up. Its upload ends. */
void save_give_way(struct work *work);

/* Stops serving, so that no caller hears of a write that a flush has missed. */
stage_fn stage_shut;
/* Asks a running guest to write its files to the disk. One that is too slow fails nothing. */
stage_fn stage_flush;
stage_fn stage_freeze;

/* `done` gets the work. */
void save_capture(struct work *work, const char *id, Berth__Kind kind, Berth__Origin origin,
                  Berth__Tenure tenure, image_fn *done);
