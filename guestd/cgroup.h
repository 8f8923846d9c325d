/*
 * A cgroup per command, so that its whole tree can be ended and its memory kills counted. They
 * share a parent that leaves guestd memory and process ids, whatever the workload takes.
 */
#pragma once

#include "base/base.h"

struct cgroup;

int cgroups_start(struct error *err);
/* CPU time that all commands have used. */
uint64_t cgroups_cpu_us(void);

int cgroup_take(struct cgroup **out, struct error *err);
/* Only once it is empty. */
void cgroup_release(struct cgroup *cgroup);

int cgroup_fd(const struct cgroup *cgroup);
void cgroup_kill(struct cgroup *cgroup);
bool cgroup_empty(const struct cgroup *cgroup);
bool cgroup_saw_oom_kill(const struct cgroup *cgroup);
uint64_t cgroup_cpu_us(const struct cgroup *cgroup);
/* Whether one of its first few threads waits for a CPU or for the disk. */
bool cgroup_has_runnable(const struct cgroup *cgroup);
