/* Users, from the guest's own /etc/passwd and /etc/group. */
#pragma once

#include <sys/types.h>

#include "base/base.h"

struct account {
    uid_t uid;
    gid_t gid;
    gid_t groups[1024];
    size_t group_count;
    char name[64], home[256], shell[128];
    bool expands_tilde;
};

/* USER or USER:GROUP, each a name or a number; empty is root. Root and numbers need no entry, and
 * without one have the group 0, as under Docker. */
int account_find(const char *user_and_group, struct account *out, struct error *err);

/* By the rules of Start.e2b in guest.proto. */
int account_find_for_e2b(const char *user_and_group, struct account *out, struct error *err);

/* The name of a user or a group, or else its number. */
struct owner_name {
    char text[64];
};
struct owner_name account_name(uid_t uid);
struct owner_name group_name(gid_t gid);

/* For the caller to free: `path` itself if it is absolute, else inside the account's home. */
char *account_path(const struct account *account, const char *path);
