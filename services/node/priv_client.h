/* Requests to berth-priv. They are served in order, and sent again if it restarts. */
#pragma once

#include "base/sock.h"
#include "base/text.h"
#include "channel/message.h"
#include "driver.h"
#include "priv.pb-c.h"

#define PRIV_REQUEST(KIND, member, value)                                                                    \
    (&(Berth__Priv__Request){.base = PROTOBUF_C_MESSAGE_INIT(&berth__priv__request__descriptor),             \
                             .kind_case = BERTH__PRIV__REQUEST__KIND_##KIND,                                 \
                             .member = (value)})

/* Exactly one of `response` and `err` is set. The callee may take the descriptors that came with a response.
 */
typedef void priv_fn(void *ctx, const Berth__Priv__Response *response, struct sock_fds *fds,
                     const struct error *err);

/* Takes the descriptors over. `fds` and `fn` may be NULL; `fn` runs later, once. */
void priv_call(Berth__Priv__Request *request, struct sock_fds *fds, priv_fn *fn, void *ctx);
void priv_launch(const struct machine_spec *spec, const struct strings *arguments, struct sock_fds *fds,
                 priv_fn *fn, void *ctx);
/* `fn` runs whenever berth-priv is reached again after a break. */
void priv_on_reconnect(task_fn *fn);
/* The requests made with this context still go, but nobody is told how. */
void priv_forget(const void *ctx);
