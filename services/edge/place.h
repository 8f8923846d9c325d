/*
 * Where the sandboxes are that calls are using. The calls of one sandbox share a place, which follows
 * its events, and looks at the record while it is not running or its streams have gone silent.
 *
 * A stream outlives a pause or a suspend: it is held, and sent on to wherever the sandbox wakes. It
 * ends with the sandbox's epoch. A call that waits for an answer wakes a sleeping guest, or fails if
 * it may not. One that `listens` wakes it only when it has something new for it.
 */
#pragma once

#include "call.h"

/* Calls `next` once the sandbox is running, or fails the call. From then the call's `sandbox` is kept
 * current. */
void place_await(struct call *call, call_fn *next);
/* The call has sent its guest something. */
void place_note_sent(struct call *call);
void place_leave(struct call *call);
