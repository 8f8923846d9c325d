#include "store.h"

#include <signal.h>
#include <stdio.h>

#include "base/fs.h"

#define STORE_MAX (2 * MIB)
#define SPARE_NAME ".berth-new"

enum {
    LEASE_TRIES = 20,
    LEASE_PAUSE_US = 10000
};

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
    if (fcntl(fd, F_SETSIG, SIGURG) < 0)
        return false;
    /* A file that got its name while it was open, as an upload does, is not reported again when it is closed.
     */
    for (int tries = 1; fcntl(fd, F_SETLEASE, F_RDLCK) < 0; tries++, (void)usleep(LEASE_PAUSE_US))
        if (errno != EAGAIN || tries == LEASE_TRIES)
            return false;
    return true;
}

/* An exchange, unlike a rename, does not bring back a file that has just been removed. */
static void swap_in(int directory, const char *name, int new, int leased, const struct stat *before) {
    if (linkat(new, "", directory, SPARE_NAME, AT_EMPTY_PATH) == 0 &&
        renameat2(directory, SPARE_NAME, directory, name, RENAME_EXCHANGE) == 0 &&
        /* A writer has come and waits at the old file, or another file was renamed there. That must go back.
         */
        !is_undisturbed(directory, SPARE_NAME, leased, before))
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
    swap_in(directory, name, new, old, &status);

    /* An installer may set these by name, after it has closed the file. */
    struct stat after;
    if (fstat(old, &after) == 0 && (after.st_mode != status.st_mode || after.st_uid != status.st_uid ||
                                    after.st_gid != status.st_gid || after.st_mtime != status.st_mtime))
        (void)copy_attributes(new, &after);
}
