#include "store.h"

#include <signal.h>
#include <stdio.h>

#include "base/fs.h"

#define STORE_MAX (2 * MIB)
#define SPARE_NAME ".berth-new"

static bool copy_attributes(int fd, const struct stat *from) {
    return fchown(fd, from->st_uid, from->st_gid) == 0 && fchmod(fd, from->st_mode & ACCESSPERMS) == 0 &&
           futimens(fd, (struct timespec[]){from->st_atim, from->st_mtim}) == 0;
}

/* A lease is held only while nobody writes the file, or waits to. */
static bool is_undisturbed(int directory, const char *name, int leased, const struct stat *before) {
    struct stat now;
    return fcntl(leased, F_GETLEASE) == F_RDLCK && fstatat(directory, name, &now, AT_SYMLINK_NOFOLLOW) == 0 &&
           now.st_ino == before->st_ino;
}

/* A writer that comes sends the holder a signal. The usual SIGIO would end guestd, PID 1 or not. */
static bool take_lease(int fd) {
    return fcntl(fd, F_SETSIG, SIGURG) == 0 && fcntl(fd, F_SETLEASE, F_RDLCK) == 0;
}

/* An exchange, unlike a rename, does not bring back a file that has just been removed. */
static void swap_in(int directory, const char *name, int new, int leased) {
    if (linkat(new, "", directory, SPARE_NAME, AT_EMPTY_PATH) == 0 &&
        renameat2(directory, SPARE_NAME, directory, name, RENAME_EXCHANGE) == 0 &&
        /* A writer that has come meanwhile waits at the old file, which must therefore go back. */
        fcntl(leased, F_GETLEASE) != F_RDLCK)
        (void)renameat2(directory, SPARE_NAME, directory, name, RENAME_EXCHANGE);
    (void)unlinkat(directory, SPARE_NAME, 0);
}

void store_update(int directory, const char *name, format_fn *format, const struct root *root) {
    struct stat status;
    AUTO_CLOSE int old = openat(directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (old < 0 || !take_lease(old) || fstat(old, &status) < 0 || (size_t)status.st_size > STORE_MAX)
        return;
    AUTO_BYTES struct bytes content = {checked(malloc(status.st_size + 1)), status.st_size};
    if (read_at(old, content.data, content.size, 0) < 0)
        return;
    AUTO_BYTES struct bytes changed = format(span_of(content), root);
    if (!changed.data)
        return;

    AUTO_CLOSE int new = openat(directory, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (new < 0 || write_all(new, changed.data, changed.size) < 0 || fdatasync(new) < 0 ||
        fstat(old, &status) < 0 || !copy_attributes(new, &status) ||
        !is_undisturbed(directory, name, old, &status))
        return;
    swap_in(directory, name, new, old);

    /* An installer may set these by name, after it has closed the file. */
    struct stat after;
    if (fstat(old, &after) == 0 && (after.st_mode != status.st_mode || after.st_uid != status.st_uid ||
                                    after.st_gid != status.st_gid || after.st_mtime != status.st_mtime))
        (void)copy_attributes(new, &after);
}
