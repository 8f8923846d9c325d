/* Server-sent events that come from a call's guest stream. The first event begins the response. */
#pragma once

#include "call.h"

/* Begins the response without an event. It takes the call's timer, for comments that keep it alive. */
void sse_begin(struct call *call);
/* `json` is one line. `id` may be NULL. */
void sse_emit(struct call *call, const char *type, const char *id, const char *json, size_t size);
bool sse_is_full(struct call *call);

/* `fields`, which it takes over, with the type before them; on one line, for the caller to free. */
char *event_text(const char *type, json_t *fields);
void sse_emit_json(struct call *call, const char *type, json_t *fields);
