/*
 * Passes packets between callers on the bus and one guest. A route only says where a stream's
 * answers go, and any packet of the caller's makes it anew, so a restart loses nothing.
 */
#pragma once

#include "base/loop.h"
#include "stream.pb-c.h"

/* Starts out zeroed. */
struct relay {
    struct route *routes;
    struct watch sweep;
};

/* Notes a packet that is on its way to the guest. False if it must not go. */
bool relay_from_caller(struct relay *relay, const char *reply, const Berth__Packet *packet);
/* False if the packet is not for any caller, or is more than its caller made room for. */
bool relay_from_guest(struct relay *relay, const Berth__Packet *packet);

/* Has every caller send again what the guest may have missed. */
void relay_resync(struct relay *relay);
/* Ends every stream with that error, and leaves the relay empty. */
void relay_close(struct relay *relay, const struct error *err);

/* Ends one stream that has no route. */
void relay_refuse(const char *reply, uint64_t stream_id, const struct error *err);
