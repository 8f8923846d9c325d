#include <linux/openat2.h>

#include "base/draft.h"
#include "base/fs.h"
#include "base/text.h"
#include "tar/reader.h"

/* Past this many, directories that their owner may not write stay writable. */
enum {
    LATE_MODES_MAX = 20000
};

struct unpacker {
    struct tar_reader reader;
    int root;
    mode_t mode_mask;
    /* "MODE PATH", for directories that must stay writable until they are filled. */
    struct strings late_modes;
};

static int open_beneath(int root, const char *path, int flags) {
    return dir_open_resolved(root, path, flags, RESOLVE_BENEATH);
}

/* Opens the directory that holds `path`, making it if need be. `path` is cut at its last slash. */
static int open_parent(int root, char *path, const char **name) {
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
        path[--length] = '\0';
    char *slash = strrchr(path, '/');
    *name = slash ? slash + 1 : path;
    if (*path == '/' || streq(*name, "..")) {
        errno = EXDEV;
        return -1;
    }
    if (!slash)
        return open_beneath(root, "", O_PATH);
    *slash = '\0';
    int fd = open_beneath(root, path, O_PATH);
    if (fd >= 0 || errno != ENOENT)
        return fd;

    fd = open_beneath(root, "", O_PATH);
    for (char *start = path, *end; fd >= 0 && start <= slash; start = end + 1) {
        end = start + strcspn(start, "/");
        char kept = TAKE_AS(*end, '\0');
        (void)mkdirat(fd, start, 0755);
        close_at(&fd);
        fd = open_beneath(root, path, O_PATH);
        *end = kept;
    }
    return fd;
}

/* The rest return -1 with errno set, unless the unpacker has its error already. */

static int make_file(struct unpacker *unpacker, struct archive_entry *entry, int parent, const char *name,
                     mode_t mode) {
    AUTO(draft_done) struct draft draft = DRAFT_NONE;
    if (draft_open(&draft, parent) < 0 || tar_write_content(&unpacker->reader, entry, draft.fd, 0) < 0)
        return -1;
    struct timespec times[2] = {{.tv_nsec = UTIME_OMIT},
                                {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)}};
    (void)futimens(draft.fd, times);
    return draft_commit(&draft, name, mode);
}

static int make_directory(struct unpacker *unpacker, const char *path, int parent, const char *name,
                          mode_t mode) {
    /* One that exists keeps its mode. */
    if (mkdirat(parent, name, S_IRWXU) < 0) {
        AUTO_CLOSE int existing = errno == EEXIST ? open_beneath(unpacker->root, path, O_PATH) : -1;
        return MIN(existing, 0);
    }
    if ((mode & S_IRWXU) != S_IRWXU && unpacker->late_modes.count < LATE_MODES_MAX)
        strings_add(&unpacker->late_modes, "%04o %s", mode, path);
    AUTO_CLOSE int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return fd < 0 ? -1 : fchmod(fd, mode | S_IRWXU);
}

static int make_hard_link(struct unpacker *unpacker, const char *target, int parent, const char *name) {
    AUTO_FREE char *copy = xstrdup(target);
    const char *target_name;
    AUTO_CLOSE int target_parent = open_parent(unpacker->root, copy, &target_name);
    struct stat old, new;
    if (target_parent < 0 || fstatat(target_parent, target_name, &new, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if (fstatat(parent, name, &old, AT_SYMLINK_NOFOLLOW) == 0 && old.st_ino == new.st_ino &&
        old.st_dev == new.st_dev)
        return 0;
    (void)unlinkat(parent, name, 0);
    return linkat(target_parent, target_name, parent, name, 0);
}

static int make(struct unpacker *unpacker, struct archive_entry *entry, const char *path) {
    AUTO_FREE char *copy = xstrdup(path);
    const char *name;
    AUTO_CLOSE int parent = open_parent(unpacker->root, copy, &name);
    mode_t mode = archive_entry_perm(entry) & unpacker->mode_mask, type = archive_entry_filetype(entry);
    if (parent < 0)
        return -1;
    if (archive_entry_hardlink(entry))
        return make_hard_link(unpacker, archive_entry_hardlink(entry), parent, name);
    if (type == AE_IFDIR)
        return make_directory(unpacker, path, parent, name, mode);
    if (type == AE_IFREG)
        return make_file(unpacker, entry, parent, name, mode);
    if (type != AE_IFLNK && type != AE_IFIFO)
        return error_set(unpacker->reader.err, -EINVAL, "the archive's entry %.300s is a device or socket",
                         path);
    (void)unlinkat(parent, name, 0);
    return type == AE_IFIFO ? mkfifoat(parent, name, mode)
                            : symlinkat(archive_entry_symlink(entry) ?: "", parent, name);
}

static int make_all(struct unpacker *unpacker) {
    for (struct archive_entry *entry; (entry = tar_next(&unpacker->reader));) {
        const char *path = archive_entry_pathname(entry);
        if (make(unpacker, entry, path) == 0)
            continue;
        if (unpacker->reader.err->code == 0 && errno == EXDEV)
            return error_set(unpacker->reader.err, -EINVAL,
                             "the archive's entry %.300s leads outside the directory", path);
        return unpacker->reader.err->code ?: error_errno(unpacker->reader.err, "%.300s", path);
    }
    return unpacker->reader.err->code;
}

int tar_unpack(int directory, mode_t mode_mask, tar_read_fn *read, void *ctx, struct error *err) {
    struct unpacker unpacker = {.root = directory, .mode_mask = mode_mask};
    int r = tar_open(&unpacker.reader, read, ctx, err) ?: make_all(&unpacker);
    tar_close(&unpacker.reader);
    /* Children first, since a directory's new mode may close it. */
    for (size_t i = unpacker.late_modes.count; i-- > 0;) {
        char *path;
        mode_t mode = strtoul(unpacker.late_modes.items[i], &path, 8);
        AUTO_CLOSE int fd = open_beneath(directory, path + 1, O_RDONLY);
        (void)fchmod(fd, mode);
    }
    strings_done(&unpacker.late_modes);
    return r;
}
