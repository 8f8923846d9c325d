/* Requests to berth-priv. */
#pragma once

#include "base/text.h"
#include "channel/message.h"
#include "driver.h"
#include "local_client.h"
#include "priv.pb-c.h"

#define PRIV_KIND(KIND) BERTH__PRIV__REQUEST__KIND_##KIND
#define PRIV_REQUEST(KIND, member, value)                                                                    \
    (&(Berth__Priv__Request){.base = PROTOBUF_C_MESSAGE_INIT(&berth__priv__request__descriptor),             \
                             .kind_case = BERTH__PRIV__REQUEST__KIND_##KIND,                                 \
                             .member = (value)})

extern struct local_client priv;

/* As local_call(), with a Berth__Priv__Response. */
void priv_call(Berth__Priv__Request *request, struct sock_fds *fds, local_fn *fn, void *ctx);
/* For the kinds that take a JailRef. */
void priv_call_jail(Berth__Priv__Request__KindCase kind, const char *vm_id, local_fn *fn, void *ctx);
void priv_launch(const struct machine_spec *spec, const struct strings *arguments, struct sock_fds *fds,
                 local_fn *fn, void *ctx);
