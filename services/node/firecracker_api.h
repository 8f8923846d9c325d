/* A client of Firecracker's API. A VMM may have been taken over by its guest, so what it says is bounded. */
#pragma once

#include "base/loop.h"
#include "json/json.h"

struct api;

/*
 * Takes the socket over. `closed` says that the connection has ended, or that a request went unanswered, and
 * nothing follows it. A callback may free the client.
 */
struct api *api_new(int fd, task_fn *closed, void *ctx);
void api_free(struct api *api);

/* Takes over a list of ["METHOD /path", body], and sends them in turn until one fails. One list at a time. */
void api_run(struct api *api, json_t *requests, done_fn *done);
