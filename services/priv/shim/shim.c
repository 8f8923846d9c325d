/*
 * Preloaded into a QEMU that maps a shared memory file privately.
 *
 * QEMU opens that file for writing although it never writes to it, and punches holes in it when
 * the guest frees pages. The jail's read-only mount refuses both, and is the protection. This only
 * lets QEMU carry on: the open becomes read-only, and the hole punch succeeds without doing
 * anything, so that QEMU goes on to drop its private copies of those pages.
 */
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "pool/jail.h"

static int memory_fd = -1;

int shim_open(const char *path, int flags, ...) __asm__("open64");
int shim_open_fortified(const char *path, int flags) __asm__("__open64_2");
int shim_fallocate(int fd, int mode, off_t offset, off_t length) __asm__("fallocate64");

int shim_open(const char *path, int flags, ...) {
    if (strcmp(basename(path), basename(JAIL_MEMORY)) == 0)
        return memory_fd = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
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
    return fd == memory_fd ? 0 : (int)syscall(SYS_fallocate, fd, mode, offset, length);
}
