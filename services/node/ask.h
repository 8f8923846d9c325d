/*
 * Requests to berth-volume and berth-credential. They are repeated through a restart of either or
 * of the bus, and fail once nothing has answered for half a minute.
 */
#pragma once

#include "base/loop.h"
#include "node.pb-c.h"

/* Exactly one of `reply` and `err` is set. */
typedef void transferred_fn(void *ctx, const Berth__TransferReply *reply, const struct error *err);

/* Both set *handle, and clear it before the callback, which runs later, once. */
struct ask;
/* Gives the request its id. */
void ask_transfer(struct ask **handle, Berth__Transfer *request, transferred_fn *fn, void *ctx);
/* Succeeds if the organization's data key has been unwrapped within its lease. */
void ask_unwrap(struct ask **handle, const char *organization_id, done_fn *done, void *ctx);

/* Nothing is called back. Takes a cleared handle too. */
void ask_cancel(struct ask **handle);
