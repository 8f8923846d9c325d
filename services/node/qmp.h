/* A client of QEMU's monitor. A VMM may have been taken over by its guest, so what it says is bounded. */
#pragma once

#include "json/json.h"

struct qmp;

/* A callback may free the client. */
struct qmp_handler {
    void (*event)(void *ctx, const char *name);
    /* The connection has ended, or a command went unanswered. Nothing follows. */
    void (*closed)(void *ctx);
};
/* Exactly one of `result` and `err` is set. */
typedef void qmp_fn(void *ctx, const json_t *result, const struct error *err);

/* Takes the socket over. */
struct qmp *qmp_new(int fd, const struct qmp_handler *handler, void *ctx);
void qmp_free(struct qmp *qmp);

/* Takes `arguments` over; they and `fn` may be NULL. */
void qmp_execute(struct qmp *qmp, const char *command, json_t *arguments, qmp_fn *fn);
