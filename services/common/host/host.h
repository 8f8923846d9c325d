/* What this machine has and can do. A failure's message says how to mend it. These block. */
#pragma once

#include "base/fs.h"
#include "base/text.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

int host_check_kvm(struct error *err);
/* 1 or 2: the version that has the memory, cpu and pids controllers. */
int host_cgroup_version(struct error *err);

int64_t host_memory_mib(void);
int64_t host_available_memory_mib(void);
/* -1 if the path cannot be reached. */
int64_t host_free_disk_mib(const char *path);

/* A file of this installation, such as "bin/berth-node", found from where this program is. */
struct path host_installed(const char *relative);

/* Runs a program to its end, with stdout and stderr in `output`. A failure quotes the last of that. */
int host_run(const char *const *argv, struct bytes *output, struct error *err);
/* The same, with a function that the child calls first, and that may fail it. */
int host_run_with(const char *const *argv, int (*prepare)(void *ctx, struct error *err), void *ctx,
                  struct bytes *output, struct error *err);
