/*
 * The process that holds the lease of `berth run`'s sandbox. It is in a session of its own, so it goes on
 * renewing while `run` is stopped, and deletes the sandbox at once if `run` is killed. If it is killed too,
 * the lease ends.
 */
#pragma once

#include "base/id.h"

/* Longer than `run` waits for a server that restarts. */
#define KEEPER_LEASE "2m"

struct keeper {
    pid_t pid;
    int pipe;
};

/* Before the first request, since two processes cannot share a connection. */
int keeper_start(struct keeper *keeper, struct error *err);
void keeper_hold(const struct keeper *keeper, const struct id *sandbox_id);
/* Ends it, and leaves the sandbox alone. */
void keeper_stop(struct keeper *keeper);
