#include "relay.h"

#include <uthash.h>

#include "base/text.h"
#include "bus/bus.h"
#include "exec.h"
#include "model/wire_error.h"
#include "stream/stream.h"

enum {
    ROUTES_MAX = 2048,
    SWEEP_MS = 60000,
    PACKET_COST = 128,
};

/* What a guest may put on the bus between two packets of its caller's: a window, sent twice, in tiny pieces.
 */
#define ALLOWANCE (8 * STREAM_WINDOW)

struct route {
    uint64_t stream_id;
    char *reply;
    size_t spent;
    bool stale;
    UT_hash_handle hh;
};

static struct route *find(struct relay *relay, uint64_t stream_id) {
    struct route *route;
    HASH_FIND(hh, relay->routes, &stream_id, sizeof stream_id, route);
    return route;
}

static void drop(struct relay *relay, struct route *route) {
    HASH_DEL(relay->routes, route);
    free(route->reply);
    free(route);
    if (!relay->routes)
        watch_stop(&relay->sweep);
}

static void on_sweep(void *arg) {
    struct relay *relay = arg;
    struct route *route, *next;
    HASH_ITER (hh, relay->routes, route, next)
        if (TAKE_AS(route->stale, true))
            drop(relay, route);
}

static void pass_on(const char *reply, const Berth__Packet *packet) {
    if (streq(reply, RELAY_TO_EXEC))
        exec_receive(packet);
    else
        (void)bus_publish(reply, NULL, &packet->base);
}

static void refuse(const char *reply, uint64_t stream_id, const struct error *err) {
    Berth__Error reason = wire_error(err);
    Berth__Packet packet = stream_close_packet(stream_id, &reason);
    pass_on(reply, &packet);
}

bool relay_from_caller(struct relay *relay, const char *reply, const Berth__Packet *packet) {
    struct route *route = find(relay, packet->stream_id);
    if (packet->close) {
        if (route)
            drop(relay, route);
        return true;
    }
    if (!route && HASH_COUNT(relay->routes) >= ROUTES_MAX) {
        refuse(reply, packet->stream_id,
               &(struct error){ERR_RATE_LIMITED, "the sandbox has too many open calls"});
        return false;
    }
    if (!route) {
        if (!relay->routes)
            watch_every(&relay->sweep, SWEEP_MS, on_sweep, relay);
        route = NEW(struct route);
        *route = (struct route){.stream_id = packet->stream_id, .reply = xstrdup(reply)};
        HASH_ADD(hh, relay->routes, stream_id, sizeof route->stream_id, route);
    }
    route->spent = 0;
    route->stale = false;
    return !relay->shut;
}

bool relay_from_guest(struct relay *relay, const Berth__Packet *packet) {
    struct route *route = find(relay, packet->stream_id);
    /* Only a relay may ask for a resync: each would have the caller send a whole window again. */
    if (!route || packet->resync ||
        (route->spent += protobuf_c_message_get_packed_size(&packet->base) + PACKET_COST) > ALLOWANCE)
        return false;
    if (relay->shut)
        return true;
    pass_on(route->reply, packet);
    if (packet->close)
        drop(relay, route);
    return true;
}

void relay_resync(struct relay *relay) {
    for (struct route *route = relay->routes; route; route = route->hh.next) {
        Berth__Packet packet = BERTH__PACKET__INIT;
        packet.stream_id = route->stream_id;
        packet.resync = true;
        pass_on(route->reply, &packet);
    }
}

void relay_open(struct relay *relay) {
    if (TAKE_AS(relay->shut, false))
        relay_resync(relay);
}

void relay_close(struct relay *relay, const struct error *err) {
    while (relay->routes) {
        if (err)
            refuse(relay->routes->reply, relay->routes->stream_id, err);
        drop(relay, relay->routes);
    }
}
