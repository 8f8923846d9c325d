/* Requests to berth-credential, which alone changes credentials and keys. The edge reads their rows itself.
 */
#pragma once

#include "call.h"
#include "credential.pb-c.h"

#define MANAGE(ACTION, member, value)                                                                        \
    (&(Berth__Manage){.base = PROTOBUF_C_MESSAGE_INIT(&berth__manage__descriptor),                           \
                      .action_case = BERTH__MANAGE__ACTION_##ACTION,                                         \
                      .member = (value)})

/* Fills in who asks, and calls `then` or fails the call. A put's `sealed_value` is given in the clear. */
void manage_submit(struct call *call, Berth__Manage *request, call_fn *then);
/* Only sees that it answers. */
void manage_await(struct call *call, call_fn *then);
