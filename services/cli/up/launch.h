/* Runs a stack's programs, each as its own user, with only the environment that it is given. */
#pragma once

#include "base/text.h"
#include "stack.h"

/* Starts out zeroed, apart from the stack and the user. The working directory is the stack's run/. */
struct launch {
    const struct stack *stack;
    uid_t uid;
    gid_t gid;
    struct strings argv, env;
    /* Text for its stdin, or NULL. */
    const char *input;
    /* What it gets if the supervisor dies; 0 is SIGKILL. */
    int orphan_signal;
};
void launch_done(struct launch *launch);

/* A program of this installation, with the settings that have been given. */
void launch_berth_program(struct launch *launch, const char *service);
void launch_add_setting(struct launch *launch, const char *key, const char *value);

/* Returns the pid. Its output is appended to `log`. */
pid_t launch_start(const struct launch *launch, const char *log, struct error *err);
/* Runs it to its end. */
int launch_run(const struct launch *launch, struct error *err);
