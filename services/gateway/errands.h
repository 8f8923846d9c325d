/* What the gateway does for a worker. It decides everything again, since the worker may have been taken over.
 */
#pragma once

#include "network.h"

/* False if no honest worker would have asked that. */
typedef bool errand_fn(struct network *network, const Berth__Gateway__Ask *ask);
errand_fn errand_start;
/* Those that are under way run out, and nobody is answered. */
void errands_abandon(struct network *network);

/* The rest is for reaching.c and passing.c, which serve the asks of these names. */
errand_fn serve_look_up, serve_records, serve_dial, serve_certify, serve_bindings, serve_lease;

struct errand {
    /* NULL once it is abandoned. */
    struct network *network;
    uint64_t serial;
    struct errand *prev, *next;
};

/* A zeroed struct of that size, whose first member is an errand. */
void *errand_new(struct network *network, const Berth__Gateway__Ask *ask, size_t size);
/* Answers the worker, and frees that struct. It borrows `fd`, which may be -1. */
void errand_finish(struct errand *errand, Berth__Gateway__Answer answer, int fd, const struct error *err);
