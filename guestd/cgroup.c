#include "cgroup.h"

#include "base/fs.h"
#include "base/text.h"
#include "procfs.h"

#define ROOT "/sys/fs/cgroup"
#define WORKLOAD ROOT "/workload"
#define CONTROLLERS "+cpu +memory +pids"

enum {
    GUESTD_RESERVE_MIB = 24,
    PIDS_PER_MIB = 2,
    PIDS_MAX = 32768,
    NESTING_MAX = 32,
    THREADS_LOOKED_AT = 64
};

struct cgroup {
    int fd;
    char name[24];
};

/* By descriptor, so that it does not matter what the workload mounts where. */
static int workload_fd = -1;
static int64_t command_pids;
/* Made once a command's end has been sent, so that the next one does not wait for it. */
static struct cgroup *spare;

static bool put(int dir, const char *file, int64_t value) {
    char text[24];
    FORMAT(text, "%jd", (intmax_t)value);
    AUTO_CLOSE int fd = openat(dir, file, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && write_all(fd, text, strlen(text)) == 0;
}

static bool has_line(const struct cgroup *cgroup, const char *file, const char *line) {
    char text[256] = "";
    AUTO_CLOSE int fd = openat(cgroup->fd, file, O_RDONLY | O_CLOEXEC);
    /* A cgroup that the workload removed was empty, and has nothing to tell. */
    return fd < 0 || read(fd, text, sizeof text - 1) < 0 || strstr(text, line);
}

int cgroups_start(struct error *err) {
    int64_t available_kib = file_read_field("/proc/meminfo", "MemAvailable:");
    command_pids = MIN(file_read_field("/proc/meminfo", "MemTotal:") / 1024 * PIDS_PER_MIB, PIDS_MAX);
    if (file_put(ROOT "/cgroup.subtree_control", CONTROLLERS, err) < 0 || dir_make(WORKLOAD, 0755, err) < 0 ||
        file_put(WORKLOAD "/cgroup.subtree_control", CONTROLLERS, err) < 0)
        return err->code;
    workload_fd = open(WORKLOAD, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* One runaway command reaches its own limit and leaves room for the next. */
    if (!put(workload_fd, "memory.max", (available_kib - GUESTD_RESERVE_MIB * INT64_C(1024)) * 1024) ||
        !put(workload_fd, "pids.max", command_pids * 3) ||
        !put(AT_FDCWD, "/proc/sys/kernel/threads-max", command_pids * 4 + 1024) ||
        !put(AT_FDCWD, "/proc/sys/kernel/pid_max", MAX(command_pids * 8, 32768)))
        return error_errno(err, "cannot limit the workload");
    return 0;
}

static uint64_t read_cpu_us(int directory) {
    char text[64] = "";
    AUTO_CLOSE int fd = openat(directory, "cpu.stat", O_RDONLY | O_CLOEXEC);
    return read(fd, text, sizeof text - 1) < 0 ? 0
                                               : strtoull(skip_prefix(text, "usage_usec ") ?: "", NULL, 10);
}

uint64_t cgroups_cpu_us(void) {
    return read_cpu_us(workload_fd);
}

static int make(struct cgroup **out, struct error *err) {
    static uint64_t serial;
    AUTO_FREE struct cgroup *cgroup = NEW(struct cgroup);
    FORMAT(cgroup->name, "%ju", (uintmax_t)++serial);
    if (mkdirat(workload_fd, cgroup->name, 0755) < 0 ||
        (cgroup->fd = openat(workload_fd, cgroup->name, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_errno(err, "cannot make a cgroup for the command");
    (void)put(cgroup->fd, "pids.max", command_pids);
    *out = TAKE(cgroup);
    return 0;
}

int cgroup_take(struct cgroup **out, struct error *err) {
    return (*out = TAKE(spare)) ? 0 : make(out, err);
}

/* With those that the command made inside it. */
static void remove_tree(int parent, const char *name, int depth) {
    if (unlinkat(parent, name, AT_REMOVEDIR) == 0 || depth > NESTING_MAX)
        return;
    AUTO_DIR DIR *dir = dir_open_at(parent, name);
    DIR_FOREACH (entry, dir)
        if (entry->d_type == DT_DIR)
            remove_tree(dirfd(dir), entry->d_name, depth + 1);
    (void)unlinkat(parent, name, AT_REMOVEDIR);
}

void cgroup_release(struct cgroup *cgroup) {
    close_at(&cgroup->fd);
    remove_tree(workload_fd, cgroup->name, 0);
    free(cgroup);
    if (!spare)
        (void)make(&spare, &(struct error){0});
}

int cgroup_fd(const struct cgroup *cgroup) {
    return cgroup->fd;
}

void cgroup_kill(struct cgroup *cgroup) {
    (void)put(cgroup->fd, "cgroup.kill", 1);
}

bool cgroup_empty(const struct cgroup *cgroup) {
    return has_line(cgroup, "cgroup.events", "populated 0\n");
}

bool cgroup_saw_oom_kill(const struct cgroup *cgroup) {
    return !has_line(cgroup, "memory.events", "\noom_kill 0\n");
}

uint64_t cgroup_cpu_us(const struct cgroup *cgroup) {
    return read_cpu_us(cgroup->fd);
}

bool cgroup_has_runnable(const struct cgroup *cgroup) {
    char text[THREADS_LOOKED_AT * sizeof "4194304"] = "";
    AUTO_CLOSE int fd = openat(cgroup->fd, "cgroup.threads", O_RDONLY | O_CLOEXEC);
    if (read(fd, text, sizeof text - 1) < 0)
        return false;
    char *rest = text;
    for (int count = 0; count < THREADS_LOOKED_AT && strchr(rest, '\n'); count++) {
        struct proc_stat thread;
        pid_t id = (pid_t)strtol(strsep(&rest, "\n"), NULL, 10);
        if (proc_stat_read(id, &thread) && (thread.state == 'R' || thread.state == 'D'))
            return true;
    }
    return false;
}
