/* Short ways to make the guest protocol's messages. The results borrow what they are given. */
#pragma once

#include "guest.pb-c.h"

/* As in GUEST_REQUEST(SIGNAL, signal, &signal). */
#define GUEST_REQUEST(KIND, member, value)                                                                   \
    (&(Berth__Guest__Request){.base = PROTOBUF_C_MESSAGE_INIT(&berth__guest__request__descriptor),           \
                              .kind_case = BERTH__GUEST__REQUEST__KIND_##KIND,                               \
                              .member = (value)})
#define GUEST_RESPONSE(KIND, member, value)                                                                  \
    (&(Berth__Guest__Response){.base = PROTOBUF_C_MESSAGE_INIT(&berth__guest__response__descriptor),         \
                               .kind_case = BERTH__GUEST__RESPONSE__KIND_##KIND,                             \
                               .member = (value)})
#define PB_EMPTY (&(Berth__Empty)BERTH__EMPTY__INIT)

/* The end of a guest's disk, past its file system, where guestd keeps the output of commands. */
#define GUEST_JOURNAL_MIB 256

/* The most words of a command that guestd reports. */
#define SHOWN_ARGV_COUNT 256

/* A template's start command. It is as long as the ids that the edge gives, so it can be read like any other.
 */
#define GUEST_START_ID "startcommand"
