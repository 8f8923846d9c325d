/* Makes what a file call has done survive a crash. */
#include <libgen.h>

#include "base/fs.h"
#include "files.h"

int file_sync_fd(int fd) {
    /* That is how a file system says that it has nothing to sync. */
    return fsync(fd) < 0 && errno != EINVAL ? -1 : 0;
}

static int sync_through(const char *directory, int (*sync_fd)(int), struct error *err) {
    AUTO_CLOSE int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* An account may be allowed to write to a directory and not to open it. */
    if (fd < 0)
        sync();
    else if (sync_fd(fd) < 0)
        return error_errno(err, "cannot sync %.300s", directory);
    return 0;
}

int file_sync_directory(const char *path, struct error *err) {
    return sync_through(path, file_sync_fd, err);
}

int file_sync_parent(const char *path, struct error *err) {
    AUTO_FREE char *copy = xstrdup(path);
    return file_sync_directory(dirname(copy), err);
}

int file_sync_all(const char *directory, struct error *err) {
    return sync_through(directory, syncfs, err);
}
