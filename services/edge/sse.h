/* Server-sent events that come from a call's guest stream. The first event begins the response. */
#pragma once

#include "call.h"

/* Begins the response without an event. It takes the call's timer, for comments that keep it alive. */
void sse_begin(struct call *call);
/* `json` is one line. `id` may be NULL. */
void sse_emit(struct call *call, const char *type, const char *id, const char *json, size_t size);
bool sse_is_full(struct call *call);
/* Ends the call. */
void sse_close(struct call *call);
