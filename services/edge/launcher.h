/*
 * Starts builders. The edge may run no program, so a process that it forks before it is confined does that
 * for it, and nothing else.
 */
#pragma once

#include "base/base.h"

int launcher_start(struct error *err);
/* The edge ends if the launcher does, and is started again with a new one. */
void launcher_watch(void);

struct builder_ends {
    /* The builder's stdin and stdout. */
    int channel;
    /* Closing this kills it. */
    int lifeline;
};
int launcher_run(struct builder_ends *out, struct error *err);
