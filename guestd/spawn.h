/* Starts a command's first process. */
#pragma once

#include "account.h"
#include "guest.pb-c.h"

/* The descriptors are non-blocking, and -1 where there is none. With a terminal, `err` is -1. */
struct child {
    pid_t pid;
    int in, out, err;
    char *cwd;
    char user[64];
};

/* A program that cannot be run is no error here: as in a shell, the child says so and exits 126 or 127. */
int spawn(const Berth__Guest__Start *start, int cgroup_fd, struct child *out, struct error *err);

int terminal_resize(int master, const Berth__Guest__Terminal *size);
