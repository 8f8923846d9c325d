/*
 * The builds that this edge runs. Each is a berth-builder, which gets its order and then the request's body,
 * calls this edge with the caller's key, and reports as services/builder/report.h says. The request is
 * answered once the builder has accepted it and the build has its row.
 */
#pragma once

#include "call.h"

/* Opens the builders' way in, and returns that socket. */
int builds_listen(struct error *err);

call_fn serve_build;
/* Runs one of pulls.h, whose row exists, with the call's key. Takes `options` over. Its row says how it ends.
 */
void build_run_shared(const struct call *call, const struct id *build_id, json_t *options);

/* What the edge that runs a build waits for, to see whether it has been canceled. */
struct id build_cancel_topic(const char *build_id);
