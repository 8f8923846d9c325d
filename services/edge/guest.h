/* A call's stream to its sandbox's guestd. All that comes back is hostile. */
#pragma once

#include "call.h"
#include "channel/message.h"
#include "stream/stream.h"

struct guest_handler {
    /* Any response but `error`. */
    void (*response)(struct call *call, const Berth__Guest__Response *response);
    /* May be NULL. */
    call_fn *writable;
    /* The guest's error, or the stream's. It must end the call. NULL is call_fail(). */
    void (*failed)(struct call *call, const struct error *err);
};

int guest_listen(struct error *err);
/* The bus is back. */
void guest_resync(void);

/* Opens the stream with its first message. From here on, a client that goes ends the call. */
void guest_open(struct call *call, const struct guest_handler *handler, const Berth__Guest__Request *request);
/* The same for a request that the guest answers at once; if it does not, the call fails. */
void guest_ask(struct call *call, const struct guest_handler *handler, const Berth__Guest__Request *request);
void guest_send(struct call *call, const Berth__Guest__Request *request);
/* Sends as much of the buffer as there is room for, as `data`. True once it has sent the last. */
bool guest_send_buffer(struct call *call, struct evbuffer *buffer, bool is_complete);
/* From now the guest has only so long to answer. */
void guest_expect_answer(struct call *call);
/* Lets a stream that was held go on. */
void guest_release(void *call);

/* Ends the call as its handler would for an error of the guest's. */
void guest_fail(struct call *call, const struct error *err);
/* For a response that has no place where it came. */
void guest_misbehaved(struct call *call);

/* Answers {"ok": true} to `done`. */
void guest_answer_ok(struct call *call, const Berth__Guest__Response *response);
