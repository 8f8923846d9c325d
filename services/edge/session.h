/* A command's events, for any transport. */
#pragma once

#include "call.h"

/* The first member of a transport's call state. */
struct session {
    /* Sends one event. `id` is set for those that a reader can resume after. */
    void (*emit)(struct call *call, const char *type, const char *id, const char *json, size_t size);
    /* Whether the client should catch up first. The transport calls guest_release() when it has. */
    bool (*is_full)(struct call *call);
    /* Ends the transport in good order, and the call. */
    call_fn *close;
    /* The guest has room for more input. May be NULL. */
    call_fn *writable;

    bool attached, lost_output;
};

/* Follows the output from `offset`. Until the first event, a failure goes to call_fail(). */
void session_attach(struct call *call, uint64_t offset);

void session_emit_error(struct call *call, const struct error *err);
/* Sends `closed`, and ends the call. */
void session_close(struct call *call, const char *reason);

/* From Last-Event-ID, or the query's `last_event_id`. */
int session_resume_point(const struct call *call, uint64_t *offset, struct error *err);

call_fn serve_session_events;
