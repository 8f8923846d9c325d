#include "base/fs.h"

#include <libgen.h>
#include <linux/fs.h>
#include <linux/openat2.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>

#include "base/text.h"

struct path path_of(const char *format, ...) {
    struct path path;
    va_list args;
    va_start(args, format);
    if (vsnprintf(path.text, sizeof path.text, format, args) >= (int)sizeof path.text)
        path.text[0] = '\0';
    va_end(args);
    return path;
}

DIR *dir_open_at(int parent, const char *name) {
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? NULL : checked(fdopendir(fd));
}

struct dirent *dir_next(DIR *dir) {
    struct dirent *entry = NULL;
    while (dir && (entry = readdir(dir)) && (streq(entry->d_name, ".") || streq(entry->d_name, "..")))
        continue;
    return entry;
}

int write_all(int fd, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written = write(fd, (const char *)data + done, size - done);
        if (written < 0 && errno != EINTR)
            return -errno;
        done += MAX(written, 0);
    }
    return 0;
}

int write_at(int fd, const void *data, size_t size, uint64_t offset) {
    for (ssize_t done = 0, written; (size_t)done < size; done += written)
        if ((written = pwrite(fd, (const char *)data + done, size - done, (off_t)offset + done)) < 0)
            return -errno;
    return 0;
}

int read_at(int fd, void *data, size_t size, uint64_t offset) {
    size_t done = 0;
    for (ssize_t got = 1; got > 0 && done < size; done += got)
        if ((got = pread(fd, (char *)data + done, size - done, (off_t)(offset + done))) < 0)
            return -errno;
    memset((char *)data + done, 0, size - done);
    return 0;
}

int punch_hole(int fd, uint64_t offset, uint64_t size) {
    return fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size) < 0 ? -errno
                                                                                                     : 0;
}

int file_read(const char *path, size_t limit, struct bytes *out, struct error *err) {
    /* Without O_NONBLOCK, a FIFO in the file's place would hang the caller. */
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return error_errno(err, "cannot open %s", path);
    AUTO_FREE uint8_t *data = NULL;
    size_t size = 0, capacity = 0;
    for (ssize_t got = 1; got > 0; size += got) {
        if (size > limit)
            return error_set(err, -EFBIG, "%s is larger than %zu bytes", path, limit);
        if (size == capacity)
            data = xrealloc(data, (capacity = MAX(capacity * 2, 4 * KIB)) + 1, 1);
        if ((got = read(fd, data + size, capacity - size)) < 0)
            return error_errno(err, "cannot read %s", path);
    }
    data[size] = '\0';
    *out = (struct bytes){TAKE(data), size};
    return 0;
}

char *file_read_line(const char *path) {
    struct bytes content;
    struct error ignored;
    if (file_read(path, 64 * KIB, &content, &ignored) < 0)
        return NULL;
    char *line = (char *)content.data;
    line[strcspn(line, "\r\n")] = '\0';
    return line;
}

int64_t file_read_field(const char *path, const char *label) {
    AUTO_BYTES struct bytes content = {0};
    struct error ignored;
    if (file_read(path, MIB, &content, &ignored) < 0)
        return -1;
    for (char *rest = (char *)content.data, *line; (line = strsep(&rest, "\n"));)
        if (skip_prefix(line, label))
            return strtoll(line + strlen(label), NULL, 10);
    return -1;
}

int file_put(const char *path, const char *text, struct error *err) {
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0 || write(fd, text, strlen(text)) < 0)
        return error_errno(err, "cannot write \"%s\" to %s", text, path);
    return 0;
}

static int sync_one(const char *path, struct error *err) {
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 || fsync(fd) < 0 ? error_errno(err, "cannot flush %s", path) : 0;
}

int file_sync(const char *path, struct error *err) {
    struct path copy = path_of("%s", path);
    return sync_one(path, err) < 0 ? err->code : sync_one(dirname(copy.text), err);
}

int file_replace(const char *path, const void *data, size_t size, mode_t mode, bool durable,
                 struct error *err) {
    struct path temporary = path_of("%s.XXXXXX", path);
    AUTO_CLOSE int fd = mkostemp(temporary.text, O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, "cannot write %s", path);
    if (fchmod(fd, mode) < 0 || write_all(fd, data, size) < 0 || (durable && fsync(fd) < 0) ||
        rename(temporary.text, path) < 0) {
        error_errno(err, "cannot write %s", path);
        (void)unlink(temporary.text);
        return err->code;
    }
    return durable ? sync_one(dirname(temporary.text), err) : 0;
}

static int copy_data_extents(int from, int to) {
    struct stat status;
    if (fstat(from, &status) < 0 || ftruncate(to, status.st_size) < 0)
        return -1;
    for (off_t at = 0; (at = lseek(from, at, SEEK_DATA)) >= 0;) {
        off_t end = lseek(from, at, SEEK_HOLE);
        if (end < 0 || lseek(to, at, SEEK_SET) < 0)
            return -1;
        while (at < end)
            if (sendfile(to, from, &at, end - at) <= 0)
                return -1;
    }
    return errno == ENXIO ? 0 : -1;
}

int file_clone_into(int from, int to) {
    if (ioctl(to, FICLONE, from) == 0)
        return 0;
    /* Only where reflinks do not exist: any other failure must not turn into a slow, silent copy. */
    if ((errno == EOPNOTSUPP || errno == EXDEV || errno == ENOTTY) && copy_data_extents(from, to) == 0)
        return 0;
    return -errno;
}

int file_clone(const char *from, const char *to, mode_t mode, struct error *err) {
    AUTO_CLOSE int source = open(from, O_RDONLY | O_CLOEXEC);
    if (source < 0)
        return error_errno(err, "cannot open %s", from);
    AUTO_CLOSE int target = open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (target < 0 || fchmod(target, mode) < 0)
        return error_errno(err, "cannot create %s", to);
    if (file_clone_into(source, target) == 0)
        return 0;
    error_errno(err, "cannot copy %s to %s", from, to);
    (void)unlink(to);
    return err->code;
}

int dir_open_resolved(int root, const char *path, int flags, uint64_t resolve) {
    enum {
        ATTEMPTS = 16
    };
    struct open_how how = {.flags = flags | O_DIRECTORY | O_CLOEXEC,
                           .resolve = resolve | RESOLVE_NO_MAGICLINKS};
    int fd = -1;
    /* The kernel gives up if anything on the machine was renamed while it followed a "..". */
    for (int attempt = 0; attempt < ATTEMPTS && (attempt == 0 || (fd < 0 && errno == EAGAIN)); attempt++)
        fd = (int)syscall(SYS_openat2, root, *path ? path : ".", &how, sizeof how);
    return fd;
}

void dir_make_parents(const char *path) {
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));)
        (void)mkdir(PATH("%.*s", (int)(slash - path), path), 0755);
}

int dir_make(const char *path, mode_t mode, struct error *err) {
    if ((mkdir(path, mode) < 0 && errno != EEXIST) || chmod(path, mode) < 0)
        return error_errno(err, "cannot create the directory %s", path);
    return 0;
}

/* Each level of a tree holds a descriptor and a stack frame. */
enum {
    TREE_DEPTH_MAX = 512
};

static int remove_at(int parent, const char *name, int depth) {
    if (unlinkat(parent, name, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno != EISDIR)
        return -errno;
    if (depth > TREE_DEPTH_MAX)
        return -ELOOP;
    struct open_how how = {.flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC,
                           .resolve = depth ? RESOLVE_NO_XDEV : 0};
    int fd = (int)syscall(SYS_openat2, parent, name, &how, sizeof how);
    if (fd < 0)
        return -errno;
    AUTO_DIR DIR *dir = checked(fdopendir(fd));
    DIR_FOREACH (entry, dir) {
        int r = remove_at(fd, entry->d_name, depth + 1);
        if (r < 0)
            return r;
    }
    return unlinkat(parent, name, AT_REMOVEDIR) < 0 ? -errno : 0;
}

int tree_remove(const char *path, struct error *err) {
    int r = remove_at(AT_FDCWD, path, 0);
    errno = -r;
    return r < 0 ? error_errno(err, "cannot remove %s", path) : 0;
}

char *program_find(const char *name) {
    if (strchr(name, '/'))
        return access(name, X_OK) == 0 ? realpath(name, NULL) : NULL;
    AUTO_FREE char *directories = xasprintf("%s:/usr/sbin:/usr/bin:/sbin:/bin", getenv("PATH") ?: "");
    for (char *rest = directories, *directory; (directory = strsep(&rest, ":"));)
        if (*directory == '/' && access(PATH("%s/%s", directory, name), X_OK) == 0)
            return xasprintf("%s/%s", directory, name);
    return NULL;
}
