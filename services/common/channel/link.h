/*
 * The host's end of a guest channel. It connects again after any break, for as long as it exists.
 *
 * The guest is hostile: damaged frames, or too many that nobody asked for, cost it the connection
 * for a growing time, and what it does not read is dropped.
 */
#pragma once

#include "channel/frame.h"

struct link;

/* A handler may free the link. */
struct link_handler {
    /* Must lead to link_connected(), at once or later, unless it is called again first. */
    void (*connect)(void *ctx);
    /* The guest has answered. Packets from before may have been lost. */
    void (*up)(void *ctx);
    /* False if nobody wanted it. */
    bool (*packet)(void *ctx, const Berth__Packet *packet);
    /* The guest says that it is busy. May be NULL. */
    void (*activity)(void *ctx);
};

/* Calls `connect` on the loop's next turn. */
struct link *link_new(const struct link_handler *handler, void *ctx);
void link_free(struct link *link);

/* Takes the socket over. A negative one is a failed attempt. */
void link_connected(void *link, int fd);

/* False if the packet was dropped. */
bool link_send(struct link *link, const Berth__Packet *packet);

/* While it is held, nothing is read from the socket or written to it, and it does not connect. Packets wait.
 */
void link_hold(struct link *link, bool held);
/* Drops the connection of a held link, through no fault of the guest. */
void link_break(struct link *link);
/* Whether the VMM has read all that was written to the socket. */
bool link_drained(const struct link *link);
