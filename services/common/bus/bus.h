/*
 * The process's one NATS connection. It reconnects for ever, and ends the process if it is refused;
 * what is published while it is down is lost, as any message may be. Callbacks run on the event loop.
 */
#pragma once

#include "base/loop.h"
#include "base/pb.h"

/* Lasts for the callback. `reply` is empty if there is none. */
struct bus_message {
    const char *subject, *reply;
    const void *data;
    size_t size;
};
typedef void bus_fn(void *ctx, const struct bus_message *message);

/* A subject by value, from a format of schemas/subjects.h. */
struct subject {
    char text[256];
};
struct subject subject_of(const char *format, ...) PRINTF(1, 2);
#define SUBJECT(...) (subject_of(__VA_ARGS__).text)
/* The last token of a subject. */
const char *subject_tail(const char *subject);

/* Returns at once. `on_connect`, which may be NULL, runs after each connection is made. */
int bus_start(const char *service, task_fn *on_connect, struct error *err);
/* The same for one of a node's services. */
int bus_start_on_node(const char *service, task_fn *on_connect, struct error *err);
bool bus_connected(void);
/* Unique to this process; a prefix for subjects that only it receives. */
const char *bus_inbox(void);

/* For the life of the process. Subscribers with the same `group` share the messages. */
int bus_subscribe(const char *subject, const char *group, bus_fn *fn, void *ctx, struct error *err);
/* The same for a consumer's deliveries, which keep the subject that `filter` matches. */
int bus_consume(const char *deliver, const char *name, const char *filter, bus_fn *fn, struct error *err);
/* Leaves every group. What is already on its way still arrives. */
void bus_leave_groups(void);
/* They have been left, and no message or answer is outstanding. */
bool bus_is_quiet(void);

/* `reply` may be NULL. False if the message was certainly lost. */
bool bus_publish(const char *subject, const char *reply, const ProtobufCMessage *message);

/* Exactly one of `reply` and `err` is set. Runs later, exactly once. */
typedef void bus_reply_fn(void *ctx, const struct bus_message *reply, const struct error *err);
void bus_request(const char *subject, const ProtobufCMessage *message, int64_t timeout_ms, bus_reply_fn *fn,
                 void *ctx);
void bus_request_bytes(const char *subject, struct bytes payload, int64_t timeout_ms, bus_reply_fn *fn,
                       void *ctx);

/* Publishes to JetStream; `done`, which may be NULL, says whether a stream took it. */
void bus_store(const char *subject, struct bytes payload, done_fn *done, void *ctx);
/* Takes the `reply` of a message that JetStream delivered. Without this it comes again. */
void bus_ack(const char *reply);

/* Blocks, for use on a worker. The caller frees *reply, which is of that type. */
int bus_request_now(const char *subject, const ProtobufCMessage *message, int64_t timeout_ms,
                    const ProtobufCMessageDescriptor *type, void *reply, struct error *err);
