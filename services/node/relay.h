/*
 * Passes packets between callers on the bus and one guest. A route only says where a stream's
 * answers go, and any packet of the caller's makes it anew, so a restart loses nothing.
 */
#pragma once

#include "base/loop.h"
#include "stream.pb-c.h"

/* As a reply subject, which it cannot be on the bus: the caller is exec.h, in this process. */
#define RELAY_TO_EXEC " "

/* Starts out zeroed. */
struct relay {
    struct route *routes;
    struct watch sweep;
    /* Packets are dropped both ways, and only routes are noted. Streams send them again after relay_open().
     */
    bool shut;
};

/* Notes a packet that is on its way to the guest. False if it must not go. */
bool relay_from_caller(struct relay *relay, const char *reply, const Berth__Packet *packet);
/* False if the packet is not for any caller, or is more than its caller made room for. */
bool relay_from_guest(struct relay *relay, const Berth__Packet *packet);

/* Has every caller send again what the guest may have missed. */
void relay_resync(struct relay *relay);
void relay_open(struct relay *relay);
/* Leaves the relay empty. With an error, it also ends every stream. */
void relay_close(struct relay *relay, const struct error *err);
