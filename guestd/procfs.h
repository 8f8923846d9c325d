/* What /proc says of the guest's processes. */
#pragma once

#include <sys/types.h>

#include "base/fs.h"

struct proc_stat {
    pid_t pid, parent;
    /* As ps shows it. */
    char state;
    bool has_terminal;
    /* Bit N - 1 stands for signal N. */
    uint64_t ignored_signals;
};

/* The text of /proc/PID/stat. False if it is not that. */
bool proc_stat_parse(const char *text, struct proc_stat *out);
/* Of a process or a thread. False if it has gone. */
bool proc_stat_read(pid_t pid, struct proc_stat *out);

/* The next process in an open /proc, which may be NULL; 0 after the last. */
pid_t proc_next(DIR *proc);
