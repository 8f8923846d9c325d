/*
 * E2B's API, as a translation to Berth's. docs/e2b.md has what it covers.
 *
 * Its control plane is made of scripts over the native routes (script.h), and of reads of the record. What
 * E2B's envd serves inside a sandbox is answered here too, over the guest channel.
 */
#pragma once

#include "call.h"

#define ENVD_VERSION "0.6.13"

/* 1 if the request is for this API, and then sets the call's route, its `parts` and its `fail`; 0 if it is
 * not. */
int e2b_route_find(struct call *call, struct error *err);

/* In the shape of error that the call's route has. */
void e2b_fail(struct call *call, const struct error *err);

/* E2B's ids have no prefix. */
#define E2B_ID(sandbox_id) ((sandbox_id) + strlen("sbx_"))
