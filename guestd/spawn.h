/*
 * Starts a command's first process, in a session of its own that it does not lead.
 *
 * A leader cannot call setsid(), so setsid(1) would fork and exit with 0 at once. A short-lived process
 * therefore opens the session, and starts the command as a child of guestd. With a terminal that leader
 * stays, since its end hangs the terminal up, and the command leads the foreground process group, as a
 * shell's job does.
 */
#pragma once

#include "account.h"
#include "guest.pb-c.h"

/* The descriptors are non-blocking, and -1 where there is none. With a terminal, `err` is -1. */
struct child {
    /* The second is also the process group in which it starts. */
    pid_t pid, session;
    int in, out, err;
    /* With a terminal, a pidfd for terminal_hang_up(). */
    int leader;
    char *cwd;
    char user[64];
};

/* The name under which guestd runs as a terminal's leader. */
#define TERMINAL_LEADER "berth-terminal"

/* At boot, while /proc is sure to be there. */
int spawn_start(struct error *err);

/* A program that cannot be run is no error here: as in a shell, the child says so and exits 126 or 127. */
int spawn(const Berth__Guest__Start *start, int cgroup_fd, struct child *out, struct error *err);

int terminal_resize(int master, const Berth__Guest__Terminal *size);
/* Ends the leader, so that the kernel sends SIGHUP to the foreground. Closes *leader, which may be -1. */
void terminal_hang_up(int *leader);
/* All that a leader does. */
_Noreturn void terminal_lead(void);
