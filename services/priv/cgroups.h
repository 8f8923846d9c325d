/* A cgroup per VM, under priv.cgroup: in the one hierarchy of cgroup v2, or the three of v1. */
#pragma once

#include <sys/types.h>

#include "base/text.h"
#include "common.pb-c.h"

/* Comes before all the rest, and changes nothing. */
int cgroups_find(struct error *err);
int cgroups_prepare(struct error *err);
void cgroups_list(struct strings *vm_ids);

int cgroup_create(const char *vm_id, const Berth__Resources *resources, bool background, struct error *err);
int cgroup_promote(const char *vm_id, struct error *err);
/* An empty id removes the parent. */
int cgroup_remove(const char *vm_id, struct error *err);
/* 0 if it is empty. */
pid_t cgroup_first_process(const char *vm_id);

/*
 * Moving a whole process takes a lock that waits out an RCU grace period, about as long as loading
 * a VM takes. So on v2 a child is cloned into its cgroup, and on v1 it moves its one thread.
 */
/* For CLONE_INTO_CGROUP; -1 on v1. */
int cgroup_open_for_clone(const char *vm_id);
/* Nothing to do on v2. */
int cgroup_enter(const char *vm_id, struct error *err);
