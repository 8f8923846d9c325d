#include "build_mounts.h"

#include <libgen.h>
#include <sys/mount.h>

#include "base/fs.h"
#include "base/text.h"
#include "boot.h"
#include "channel/message.h"
#include "wipe.h"

/* In memory. What there is to undo: paths, each after its `enum change` and before a NUL. */
#define UNDO_LIST "/dev/.berth-undo"
/* Where the disk is mounted for a moment, without what is mounted on it. */
#define DISK_ALONE "/dev/.berth-disk"

enum {
    WORDS_PER_MOUNT = 4,
    UNDO_LIST_MAX = 1 << 20
};

enum change {
    MOUNTED = 'm',
    CREATED = 'c'
};

static int record(int undo_list, enum change change, const char *path, struct error *err) {
    AUTO_FREE char *real = realpath(path, NULL);
    if (!real || dprintf(undo_list, "%c%s%c", change, real, 0) < 0)
        return error_errno(err, "%.300s", path);
    return 0;
}

/* A place to mount on leaves no trace, not even in the time of its directory. -1 with errno. */
static int change_unnoticed(const char *path, int (*change)(const char *path)) {
    AUTO_FREE char *copy = xstrdup(path);
    const char *parent = dirname(copy);
    struct stat before;
    if (stat(parent, &before) < 0 || change(path) < 0)
        return -1;
    return utimensat(AT_FDCWD, parent, (struct timespec[]){before.st_atim, before.st_mtim}, 0);
}

static int make_directory(const char *path) {
    return mkdir(path, 0755);
}

static int make_file(const char *path) {
    return mknod(path, S_IFREG | 0644, 0);
}

static int make_target(int undo_list, const char *target, bool is_directory, struct error *err) {
    for (size_t end = 0; target[end];) {
        end += 1 + strcspn(target + end + 1, "/");
        AUTO_FREE char *part = xmemdup(target, end);
        if (access(part, F_OK) == 0)
            continue;
        if (change_unnoticed(part, target[end] || is_directory ? make_directory : make_file) < 0)
            return error_errno(err, "cannot make %.300s", part);
        if (record(undo_list, CREATED, part, err) < 0)
            return err->code;
    }
    return 0;
}

static int set_access(const char *path, char *access) {
    uid_t uid = strtoul(strsep(&access, ":"), NULL, 10);
    gid_t gid = strtoul(strsep(&access, ":") ?: "", NULL, 10);
    return chown(path, uid, gid) < 0 ? -1 : chmod(path, strtoul(access ?: "", NULL, 10));
}

static int mount_one(int undo_list, char **words, struct error *err) {
    const char *kind = words[0], *target = words[2];
    bool is_secret = streq(kind, "secret"), is_tmpfs = streq(kind, "tmpfs");
    struct path source =
        is_secret ? path_of("%s", words[1]) : path_of(DISK_ALONE BUILD_STAGING "/%s", words[1]);
    struct stat status = {.st_mode = S_IFDIR};
    if ((!is_tmpfs && stat(source.text, &status) < 0) || (is_secret && set_access(source.text, words[3]) < 0))
        return error_errno(err, "the source of %.300s", target);
    if (make_target(undo_list, target, S_ISDIR(status.st_mode), err) < 0)
        return err->code;
    int r = is_tmpfs ? mount("tmpfs", target, "tmpfs", MS_NOSUID,
                             streq(words[1], "0") ? "" : PATH("size=%s", words[1]))
                     : mount(source.text, target, NULL, MS_BIND, NULL);
    if (r < 0 || (is_secret && unlink(source.text) < 0))
        return error_errno(err, "cannot mount %.300s", target);
    return record(undo_list, MOUNTED, target, err);
}

static int mount_all(int count, char **words, struct error *err) {
    AUTO_CLOSE int undo_list = open(UNDO_LIST, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (undo_list < 0)
        return error_errno(err, UNDO_LIST);
    for (int i = 0; i < count; i += WORDS_PER_MOUNT)
        if (mount_one(undo_list, words + i, err) < 0)
            return err->code;
    /* Only now, since one target may have had to be made in another. */
    for (int i = 0; i < count; i += WORDS_PER_MOUNT)
        if (!streq(words[i + 3], "rw") &&
            mount(NULL, words[i + 2], NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL) < 0)
            return error_errno(err, "cannot make %.300s read-only", words[i + 2]);
    return 0;
}

static int unmount_all(struct error *err) {
    AUTO_BYTES struct bytes list = {0};
    AUTO(strings_done) struct strings changes = {0};
    if (file_read(UNDO_LIST, UNDO_LIST_MAX, &list, err) < 0)
        return err->code;
    for (size_t at = 0; at < list.size; at += strlen((char *)list.data + at) + 1)
        strings_add(&changes, "%s", (char *)list.data + at);
    /* The step may have unmounted one itself, and a directory stays if the step has put something in it. */
    for (size_t i = changes.count; i-- > 0;) {
        const char *path = changes.items[i] + 1;
        (void)(*changes.items[i] == MOUNTED ? umount2(path, MNT_DETACH) : change_unnoticed(path, remove));
    }
    (void)unlink(UNDO_LIST);
    return tree_remove(DISK_ALONE BUILD_STAGING, err);
}

static int perform(int count, char **words, struct error *err) {
    const char *verb = count ? words[0] : "";
    bool mounts = streq(verb, "mount") && count % WORDS_PER_MOUNT == 1;
    if (streq(verb, "wipe"))
        return wipe_unused("/", DISK_DEVICE, GUEST_JOURNAL_MIB * MIB, err);
    if (!mounts && !streq(verb, "unmount"))
        return error_set(err, -EINVAL, "it takes mount, unmount or wipe");
    if (dir_make(DISK_ALONE, 0700, err) < 0)
        return err->code;
    if (mount("/", DISK_ALONE, NULL, MS_BIND, NULL) < 0)
        return error_errno(err, "cannot open the disk's root");
    /* If the root were shared, what is mounted on it next would appear there too. */
    (void)mount(NULL, DISK_ALONE, NULL, MS_PRIVATE, NULL);
    int r = mounts ? mount_all(count - 1, words + 1, err) : unmount_all(err);
    (void)umount2(DISK_ALONE, MNT_DETACH);
    (void)rmdir(DISK_ALONE);
    return r;
}

int build_mounts_main(int count, char **words) {
    struct error err;
    if (perform(count, words, &err) == 0)
        return 0;
    (void)fprintf(stderr, "%s\n", err.message);
    return 1;
}
