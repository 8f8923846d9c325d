/* Gives each new stream to the module that serves its first message. */
#pragma once

#include "channel/message.h"
#include "model/wire_error.h"
#include "stream/stream.h"

void dispatch_accept(struct stream *stream);

/*
 * Serves a stream's first message, which it only borrows. On failure the caller is sent the error.
 * On success the function has answered and finished the stream, or set a handler that will.
 */
typedef int serve_fn(struct stream *stream, const Berth__Guest__Request *request, struct error *err);

void respond(struct stream *stream, const Berth__Guest__Response *response);
/* Sends `done`, or `error` if `err` is set, and finishes the stream. Returns 0. */
int respond_end(struct stream *stream, const struct error *err);
