/* What the host is told of one file. */
#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/xattr.h>

#include "base/fs.h"
#include "base/text.h"
#include "files.h"

#define METADATA_PREFIX "user.e2b."

enum {
    METADATA_MAX = 128
};

int file_require_regular(const struct stat *status, const char *path, struct error *err) {
    if (S_ISREG(status->st_mode))
        return 0;
    return error_set(err, -EINVAL, "%.300s is %s, not a regular file", path,
                     S_ISDIR(status->st_mode)    ? "a directory"
                     : S_ISFIFO(status->st_mode) ? "a FIFO"
                     : S_ISSOCK(status->st_mode) ? "a socket"
                                                 : "a device");
}

bool file_is_virtual(const char *path) {
    static const long KINDS[] = {PROC_SUPER_MAGIC, SYSFS_MAGIC,   CGROUP2_SUPER_MAGIC, CGROUP_SUPER_MAGIC,
                                 DEBUGFS_MAGIC,    TRACEFS_MAGIC, BINFMTFS_MAGIC};
    struct statfs kind;
    if (statfs(path, &kind) < 0)
        return false;
    for (size_t i = 0; i < COUNT(KINDS); i++)
        if (kind.f_type == KINDS[i])
            return true;
    return false;
}

int file_set_metadata(int fd, Berth__Pair *const *pairs, size_t count) {
    char names[2 * ATTRIBUTE_BYTES];
    ssize_t size = flistxattr(fd, names, sizeof names);
    for (const char *name = names; name - names < size; name += strlen(name) + 1)
        if (skip_prefix(name, METADATA_PREFIX) && fremovexattr(fd, name) < 0)
            return -1;
    for (size_t i = 0; i < count; i++)
        if (fsetxattr(fd, PATH(METADATA_PREFIX "%s", pairs[i]->key), pairs[i]->value, strlen(pairs[i]->value),
                      0) < 0)
            return -1;
    return 0;
}

/* Keys and values by turns. */
static void read_metadata(const char *path, struct strings *out) {
    char names[2 * ATTRIBUTE_BYTES], value[ATTRIBUTE_BYTES];
    ssize_t size = listxattr(path, names, sizeof names);
    for (const char *name = names; name - names < size && out->count / 2 < METADATA_MAX;
         name += strlen(name) + 1) {
        const char *key = skip_prefix(name, METADATA_PREFIX);
        ssize_t length = key ? getxattr(path, name, value, sizeof value) : -1;
        if (length < 0)
            continue;
        strings_add(out, "%s", key);
        strings_add(out, "%.*s", (int)length, value);
    }
}

struct owners {
    const Berth__Guest__File *request;
    int64_t second;
    uid_t uid;
    gid_t gid;
    struct owner_name user, group;
};

/* Most files of a list have the owners of the one before. */
static const struct owners *owners_of(struct job *job, const struct stat *status) {
    static _Thread_local struct owners last;
    if (last.request != job_request(job) || last.second != time(NULL) || last.uid != status->st_uid ||
        last.gid != status->st_gid)
        last = (struct owners){job_request(job),
                               time(NULL),
                               status->st_uid,
                               status->st_gid,
                               account_name(status->st_uid),
                               group_name(status->st_gid)};
    return &last;
}

static Berth__Guest__Entry *with_details(Berth__Guest__Entry entry, const char *path,
                                         const struct owners *owners) {
    Berth__Guest__Details details = BERTH__GUEST__DETAILS__INIT;
    details.owner = pb_bytes(owners->user.text, strlen(owners->user.text));
    details.group = pb_bytes(owners->group.text, strlen(owners->group.text));
    AUTO_FREE char *final = S_ISLNK(entry.mode) ? realpath(path, NULL) : NULL;
    struct stat status;
    if (final && stat(final, &status) == 0) {
        details.final_mode = status.st_mode;
        details.final_path = pb_bytes(final, strlen(final));
    }
    AUTO(strings_done) struct strings metadata = {0};
    read_metadata(path, &metadata);
    Berth__Pair pairs[METADATA_MAX], *list[METADATA_MAX];
    for (size_t i = 0; i < metadata.count / 2; i++) {
        pairs[i] = (Berth__Pair)BERTH__PAIR__INIT;
        pairs[i].key = metadata.items[2 * i];
        pairs[i].value = metadata.items[2 * i + 1];
        list[details.n_metadata++] = &pairs[i];
    }
    details.metadata = list;
    entry.details = &details;
    return pb_copy(&entry.base);
}

Berth__Guest__Entry *file_entry(struct job *job, const char *path, struct error *err) {
    struct stat status;
    char target[PATH_MAX];
    if (lstat(path, &status) < 0) {
        error_errno(err, "%.300s", path);
        return NULL;
    }
    ssize_t target_length = S_ISLNK(status.st_mode) ? readlink(path, target, sizeof target) : 0;
    Berth__Guest__Entry entry = BERTH__GUEST__ENTRY__INIT;
    entry.path = pb_bytes(path, strlen(path));
    entry.mode = status.st_mode;
    entry.size = status.st_size;
    entry.modified_at = status.st_mtim.tv_sec * 1000000 + status.st_mtim.tv_nsec / 1000;
    entry.uid = status.st_uid;
    entry.gid = status.st_gid;
    entry.symlink_target = pb_bytes(target, MAX(target_length, 0));
    return job_request(job)->e2b ? with_details(entry, path, owners_of(job, &status)) : pb_copy(&entry.base);
}

int file_send_entry(struct job *job, const char *path, struct error *err) {
    AUTO_PB Berth__Guest__Entry *entry = file_entry(job, path, err);
    return entry ? job_send(job, GUEST_RESPONSE(ENTRY, entry, entry), err) : err->code;
}
