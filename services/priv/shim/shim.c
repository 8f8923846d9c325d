/*
 * Preloaded into a QEMU that maps a shared memory file privately.
 *
 * QEMU opens that file for writing although it never writes to it, and punches holes in it when
 * the guest frees pages. The jail's read-only mount refuses both, and is the protection. This only
 * lets QEMU carry on: the open becomes read-only, and the hole punch succeeds without doing
 * anything, so that QEMU goes on to drop its private copies of those pages.
 *
 * A dropped page shows the file's old content again, which a snapshot could not tell from memory
 * that is in use. So each is also noted in JAIL_FREED.
 */
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "pool/jail.h"

/* What one byte of JAIL_FREED stands for. */
#define GROUP_SIZE (8 * 4096)

static int memory_fd = -1, freed_fd = -1;

int shim_open(const char *path, int flags, ...) __asm__("open64");
int shim_open_fortified(const char *path, int flags) __asm__("__open64_2");
int shim_fallocate(int fd, int mode, off_t offset, off_t length) __asm__("fallocate64");

int shim_open(const char *path, int flags, ...) {
    if (strcmp(basename(path), basename(JAIL_MEMORY)) == 0) {
        freed_fd = (int)syscall(SYS_openat, AT_FDCWD, JAIL_FREED, O_WRONLY | O_CLOEXEC);
        return memory_fd = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    }
    va_list args;
    va_start(args, flags);
    mode_t mode = flags & (O_CREAT | O_TMPFILE) ? va_arg(args, mode_t) : 0;
    va_end(args);
    return (int)syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

int shim_open_fortified(const char *path, int flags) {
    return shim_open(path, flags, 0);
}

int shim_fallocate(int fd, int mode, off_t offset, off_t length) {
    if (fd != memory_fd)
        return (int)syscall(SYS_fallocate, fd, mode, offset, length);
    char ones[256];
    memset(ones, 0xff, sizeof ones);
    off_t end = (offset + length) / GROUP_SIZE;
    /* A note that is lost only makes a snapshot larger. */
    for (off_t at = howmany(offset, GROUP_SIZE); at < end; at += sizeof ones)
        (void)!pwrite(freed_fd, ones, MIN(sizeof ones, (size_t)(end - at)), at);
    return 0;
}
