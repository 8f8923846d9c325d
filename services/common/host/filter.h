/*
 * Seccomp filters that allow what an ordinary server needs: files, memory, threads, time, signals, and
 * sockets that it already has. Any other call fails with ENOSYS, on which libraries fall back to older ones.
 * So none can start a process, trace one, or reach namespaces, mounts, keys, BPF or io_uring.
 */
#pragma once

#include "base/base.h"

struct filter_extras {
    /* More system calls, by name, with spaces between. */
    const char *calls;
    /* The families in which it may make sockets, up to the first zero. */
    int families[4];
    /* It gets only `calls`, and may send, but not so as to connect. */
    bool bare;
};

/* A compiled program, so that entering it costs only the system call. */
int filter_compile(const struct filter_extras *extras, struct bytes *out, struct error *err);
/* For this thread and all that it starts. No program that it runs can gain a privilege. */
int filter_enter(struct bytes program, struct error *err);

/* Gives up every capability for good. With `keep_effective`, only those that a later program could gain. */
int capabilities_drop(bool keep_effective, struct error *err);
