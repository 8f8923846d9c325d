/*
 * Reliable two-way streams of messages between a caller (an edge, or a node agent) and guestd.
 *
 * The links between them, core NATS and the guest channel, keep order but may lose anything, and
 * the node that joins them keeps no stream state. So both ends do all the work:
 *
 * - Offsets. Each direction counts its bytes. A sender keeps a message until the other end has it.
 *   A receiver takes only the next offset, so nothing arrives twice, and asks again after a gap.
 * - Credit. A sender stays within a window of what the receiver has taken. A receiver that holds
 *   its stream grants no more, so it must have room for one window and one message.
 * - Budget. A guest has no memory for a full window on every stream. So its windows begin at
 *   STREAM_WINDOW_MIN, and grow by a share of what is left of a budget. A sender that a small
 *   window is about to stop sets `probe` on its message, and is answered at once.
 * - Probes. The caller probes every tick, which uncovers a lost tail and shows both ends alive.
 * - Once only. A stream is created by the caller's first message, and guestd keeps it for longer
 *   than the caller keeps trying, so a repeat of that message never starts the work again.
 *
 * Neither end trusts the other. Time is counted in ticks, so a frozen guest loses no stream.
 */
#pragma once

#include "base/loop.h"
#include "base/pb.h"
#include "stream.pb-c.h"

#define STREAM_WINDOW MIB
#define STREAM_WINDOW_MIN (16 * KIB)
#define STREAM_MESSAGE_MAX (256 * KIB)
/* The most bulk data to put in one message. Each wakes several threads on its way, whatever its size. */
#define STREAM_CHUNK (240 * KIB)

enum {
    STREAM_TICK_MS = 1000,
    STREAM_QUIET_TICKS = 5,
    STREAM_CALLER_TIMEOUT_TICKS = 60,
    STREAM_CALLEE_TIMEOUT_TICKS = 90,
};

struct stream;

/* A handler may do anything to its own stream, and to others. Only `message` is required. */
struct stream_handler {
    void (*message)(void *ctx, const void *data, size_t size);
    /* stream_writable() has become true. */
    void (*writable)(void *ctx);
    /* The stream no longer exists. `err` is NULL only when the caller closed it in good order. */
    void (*closed)(void *ctx, const struct error *err);
    /* It promises the stream's credit to a thread, so that must not be taken back. */
    bool sends_later;
};

/* The streams at one end. Zero it, and set the first members. */
struct stream_table {
    /* `link` is the stream's. False holds the packet back until stream_table_flush() or a tick. */
    bool (*transmit)(void *link, const Berth__Packet *packet);
    /* Only where streams are accepted. It gives the stream a handler, or finishes it. */
    void (*accept)(struct stream *stream);
    size_t max_accepted;
    /* What the accepted streams' windows may have beyond their minimum, in each direction. Zero is no limit.
     */
    size_t budget;

    size_t lent_for_sending, lent_for_receiving;
    struct stream *streams;
    struct watch ticker;
};

void stream_table_receive(struct stream_table *table, const Berth__Packet *packet);
/* The link of the stream with that id; NULL if there is none. */
void *stream_table_link(struct stream_table *table, uint64_t stream_id);
/* The link has room again. */
void stream_table_flush(struct stream_table *table);
/* The link broke and is back. */
void stream_table_resync(struct stream_table *table);
/* Closes every other stream of its table with that error, and tells no peer. */
void stream_fail_others(struct stream *stream, const struct error *err);
/* The table's own timer calls this. */
void stream_table_tick(struct stream_table *table);

struct stream *stream_open(struct stream_table *table, void *link, const struct stream_handler *handler,
                           void *ctx);
void stream_set_handler(struct stream *stream, const struct stream_handler *handler, void *ctx);

/* Always queues. A sender of more than a few messages waits until the stream is writable. */
void stream_send(struct stream *stream, const ProtobufCMessage *message);
void stream_send_packed(struct stream *stream, const void *data, size_t size);
bool stream_writable(const struct stream *stream);
/* New messages may start within this many bytes. */
size_t stream_credit(const struct stream *stream);
/* How much bulk data to put in the next message. NULL stands for a stream that is yet to be opened. */
size_t stream_chunk(const struct stream *stream);
/* How much a receiver may have waiting before it should hold the stream. */
size_t stream_backlog_max(const struct stream *stream);
void stream_hold(struct stream *stream, bool held);
/* Whether the other end has been silent for STREAM_QUIET_TICKS. */
bool stream_quiet(const struct stream *stream);

/* Whether it has let a probe go unanswered. */
bool stream_silent(const struct stream *stream);
/* Its silence so far has a reason, and does not count. */
void stream_excuse(struct stream *stream);
/* As stream_table_resync(). It may call the handler. */
void stream_resync(struct stream *stream);

/* After either, the handler hears nothing more and the pointer is dead. Both take NULL. */
/* The caller has finished, or lost interest. What it has queued may be lost. */
void stream_close(struct stream *stream);
/* The callee has finished. What it has queued is still delivered. */
void stream_finish(struct stream *stream);

/* The packet that ends a stream. It borrows `reason`, which may be NULL. */
Berth__Packet stream_close_packet(uint64_t stream_id, Berth__Error *reason);
