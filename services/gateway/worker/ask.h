/* The worker's socket to the gateway, which does for it all that reaches beyond its sandbox. */
#pragma once

#include "base/loop.h"
#include "gateway.pb-c.h"
#include "network/rules.h"

enum {
    /* Unanswered at once. The gateway ends a worker that has more. */
    ASKS_MAX = 128,
    CONTROL_MESSAGE_MAX = 80 * 1024
};

#define GATEWAY_ASK(KIND, member, value)                                                                     \
    (&(Berth__Gateway__Ask){.base = PROTOBUF_C_MESSAGE_INIT(&berth__gateway__ask__descriptor),               \
                            .kind_case = BERTH__GATEWAY__ASK__KIND_##KIND,                                   \
                            .member = (value)})

/* The two run when the rulebook has changed, and when the credentials have. The process ends when the socket
 * closes. */
void ask_start(int fd, task_fn *on_policy, task_fn *on_forget);
struct rulebook worker_rulebook(void);

struct ask;
/* `err` is NULL on success. The callee may take *fd, which is -1 if none came. */
typedef void answer_fn(void *ctx, const Berth__Gateway__Answer *answer, int *fd, const struct error *err);
/* Sets *handle until `fn` runs, later and once. */
void ask_send(struct ask **handle, Berth__Gateway__Ask *message, answer_fn *fn, void *ctx);
void ask_cancel(struct ask **handle);

/* For the sandbox's log. Under a flood it is dropped. */
void note_refusal(const char *host, int port, const char *reason);
void note_verdict(struct question question, struct verdict verdict);
/* Ends the process, in a way that the gateway does not take for a crash. */
_Noreturn void worker_retire(void);
