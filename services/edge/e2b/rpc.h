/* The Connect protocol, with JSON, as E2B's clients speak it to envd. */
#pragma once

#include "call.h"

/* A frame is a byte of flags, a big-endian length of four, and a message. */
enum {
    RPC_HEAD = 5
};
/* 1 and the size of the first frame's message, once its head is there; else 0. */
int rpc_peek(struct evbuffer *in, size_t *size, struct error *err);
/* Leaves the message of a body that is one frame. */
int rpc_unframe(struct evbuffer *body, struct error *err);

/* From Basic authentication, or the query's `username`. Empty is the default. */
int rpc_user(const struct call *call, struct id *out, struct error *err);
/* What Connect-Timeout-Ms allows; 0 for no limit. */
int64_t rpc_timeout_ms(const struct call *call);

/* The first member of the state of a call whose answer is a stream. */
struct rpc_stream {
    struct watch deadline;
    /* The message that it sends now and then. */
    const char *keepalive;
    task_fn *done;
};
/* As call_state(). The call fails at its deadline. */
void *rpc_stream_state(struct call *call, size_t size, task_fn *done, const char *keepalive);

/* The first message begins the answer. Both hold the guest back while the client is behind. */
void rpc_send_text(struct call *call, const char *json, size_t size);
/* Takes the message over. */
void rpc_send(struct call *call, json_t *message);
/* These end the call. -ETIMEDOUT is its deadline. */
void rpc_finish(struct call *call);
void rpc_fail(struct call *call, const struct error *err);
