#include "procfs.h"

#include "base/text.h"

/* As proc(5) numbers them. */
enum {
    FIELD_STATE = 3,
    FIELD_PARENT = 4,
    FIELD_TERMINAL = 7,
    FIELD_IGNORED_SIGNALS = 33
};

bool proc_stat_parse(const char *text, struct proc_stat *out) {
    const char *fields[FIELD_IGNORED_SIGNALS + 1];
    /* The second field is a name in brackets, which may hold brackets and spaces of its own. */
    const char *at = strrchr(text, ')');
    for (int field = FIELD_STATE; field <= FIELD_IGNORED_SIGNALS; field++) {
        if (!at || !(at = strchr(at, ' ')))
            return false;
        fields[field] = ++at;
    }
    *out = (struct proc_stat){.pid = (pid_t)strtol(text, NULL, 10),
                              .parent = (pid_t)strtol(fields[FIELD_PARENT], NULL, 10),
                              .state = *fields[FIELD_STATE],
                              .has_terminal = strtol(fields[FIELD_TERMINAL], NULL, 10) != 0,
                              .ignored_signals = strtoull(fields[FIELD_IGNORED_SIGNALS], NULL, 10)};
    return true;
}

bool proc_stat_read(pid_t pid, struct proc_stat *out) {
    char path[48], text[1024] = "";
    /* Under `task`, or the kernel would add up the times of all the process's threads. */
    FORMAT(path, "/proc/%d/task/%d/stat", pid, pid);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return fd >= 0 && read(fd, text, sizeof text - 1) > 0 && proc_stat_parse(text, out);
}

pid_t proc_next(DIR *proc) {
    int64_t pid;
    DIR_FOREACH (entry, proc)
        if (text_to_int(entry->d_name, 1, INT_MAX, &pid))
            return (pid_t)pid;
    return 0;
}
