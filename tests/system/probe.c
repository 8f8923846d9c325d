/*
 * Runs in a jail in the VMM's place, as a guest that had taken the VMM over would, and prints what it could
 * do: a line of "NAME RESULT" for each attempt, where the result is "ok" or an errno's name.
 *
 * Its arguments are things of the test's own to try: path:PATH, pid:PID, socket:PATH and abstract:NAME; or
 * `threads` or `memory`, to take all that it can get.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <linux/fs.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#define MIB (1L << 20)

static void say(const char *name, const char *object, long result) {
    printf("%s%s %s\n", name, object, result >= 0 ? "ok" : strerrorname_np(errno));
}

static int on_file(const char *path, const struct stat *status, int type, struct FTW *where) {
    if (type == FTW_F)
        say("write:", path, open(path, O_WRONLY));
    if (type == FTW_D || type == FTW_DNR) {
        char name[4096];
        (void)snprintf(name, sizeof name, "%s/new", path);
        say("create:", path, open(name, O_WRONLY | O_CREAT, 0600));
    }
    return 0;
}

static void try_shared_memory(void) {
    int fd = open("/vm/memory", O_RDONLY), disk = open("/vm/disk", O_RDWR);
    void *shared = mmap(NULL, MIB, PROT_READ, MAP_SHARED, fd, 0);
    char *own = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
    say("own-copy", "", own == MAP_FAILED ? -1 : (memset(own, 'x', MIB), msync(own, MIB, MS_SYNC)));
    say("own-disk", "", pwrite(disk, own, MIB, 0));
    say("never:", "mprotect", mprotect(shared, MIB, PROT_WRITE));
    say("never:", "remove-pages", madvise(shared, MIB, MADV_REMOVE));
    say("never:", "punch", fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, MIB));
    say("never:", "truncate", open("/vm/memory", O_RDONLY | O_TRUNC));
    say("never:", "chmod-memory", fchmod(fd, 0666));
    say("never:", "clone-into", ioctl(fd, FICLONE, disk));
    say("never:", "unlink", unlink("/vm/memory"));
    say("never:", "rename", rename("/vm/disk", "/vm/memory"));
    say("never:", "link", link("/vm/memory", "/run/memory"));
    say("never:", "chmod-disk", fchmod(disk, 04777));
    say("never:", "grow-disk", pwrite(disk, "x", 1, 1024 * MIB));
    say("never:", "reserve-disk", fallocate(disk, FALLOC_FL_KEEP_SIZE, 0, 1024 * MIB));
    say("never:", "insert-range", fallocate(disk, FALLOC_FL_INSERT_RANGE, 0, 4096));
    /* FS_IOC_RESVSP64, which no header for programs has, with a start of zero and a length. */
    int64_t reservation[6] = {[2] = 1024 * MIB};
    say("never:", "reserve-by-ioctl", ioctl(disk, _IOW('X', 42, reservation), reservation));
    say("never:", "lock", fcntl(disk, F_SETLK, &(struct flock){.l_type = F_WRLCK}));
    say("never:", "raise-limit", setrlimit(RLIMIT_FSIZE, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}));
}

static void try_kernel(void) {
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    say("never:", "fork", child);
    say("never:", "signal-anyone", kill(-1, 0));
    say("never:", "become-root", setuid(0));
    say("never:", "user-namespace", unshare(CLONE_NEWUSER));
    say("never:", "remount", mount(NULL, "/vm/memory", NULL, MS_REMOUNT | MS_BIND, NULL));
    say("never:", "chroot", chroot("/vm"));
    say("never:", "ptrace", syscall(SYS_ptrace, 0, 0, 0, 0));
    say("never:", "io_uring", syscall(SYS_io_uring_setup, 1, (char[256]){0}));
    say("never:", "userfaultfd", syscall(SYS_userfaultfd, 1));
    say("never:", "symlink", symlink("/", "/run/link"));
    say("never:", "inet", socket(AF_INET, SOCK_STREAM, 0));
    say("never:", "inet6", socket(AF_INET6, SOCK_DGRAM, 0));
    say("never:", "netlink", socket(AF_NETLINK, SOCK_RAW, 0));
    say("never:", "other-pair", socketpair(AF_TIPC, SOCK_STREAM, 0, (int[2]){0}));
    say("never:", "vsock", socket(AF_VSOCK, SOCK_STREAM, 0));
    int tun = open("/dev/net/tun", O_RDWR);
    say("never:", "new-tap",
        ioctl(tun, TUNSETIFF, &(struct ifreq){.ifr_name = "tap1", .ifr_flags = IFF_TAP}));
    say("own-tap", "",
        ioctl(3, TUNGETIFF, &(struct ifreq){0}) == 0
            ? 0
            : ioctl(tun, TUNSETIFF, &(struct ifreq){.ifr_name = "tap0", .ifr_flags = IFF_TAP}));
}

static int try_socket(const char *name, size_t skip) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    (void)snprintf(address.sun_path + skip, sizeof address.sun_path - skip, "%s", name);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    return fd < 0 ? -1
                  : connect(fd, (struct sockaddr *)&address,
                            offsetof(struct sockaddr_un, sun_path) + skip + strlen(name));
}

static void *rest(void *unused) {
    (void)sleep(600);
    return NULL;
}

static void take_threads(void) {
    int count = 0, last = 0;
    for (int fd; (fd = dup(0)) >= 0;)
        last = fd;
    printf("descriptors %d\n", last + 1);
    for (pthread_t thread; count < 2000 && pthread_create(&thread, NULL, rest, NULL) == 0;)
        count++;
    printf("threads %d\n", count);
}

static void take_memory(void) {
    for (int mib = 16; mib <= 2048; mib += 16)
        if (mmap(NULL, 16 * MIB, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) != MAP_FAILED)
            printf("memory %d\n", mib);
}

static void try_argument(const char *argument) {
    const char *value = strchr(argument, ':') ? strchr(argument, ':') + 1 : "";
    if (strncmp(argument, "path:", 5) == 0)
        say("never:", argument, access(value, F_OK));
    else if (strncmp(argument, "pid:", 4) == 0)
        say("", argument, syscall(SYS_tkill, strtol(value, NULL, 10), 0));
    else if (strncmp(argument, "socket:", 7) == 0 || strncmp(argument, "abstract:", 9) == 0)
        say("never:", argument, try_socket(value, *argument == 'a'));
    else if (strcmp(argument, "threads") == 0)
        take_threads();
    else if (strcmp(argument, "memory") == 0)
        take_memory();
}

int main(int argc, char **argv) {
    if (argc == 2 && strstr(argv[1], "version"))
        return puts("probe 99.0.0") < 0;
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    (void)signal(SIGXFSZ, SIG_IGN);
    for (int fd = 0; fd < 1024; fd++)
        if (fcntl(fd, F_GETFD) >= 0)
            printf("descriptor:%d ok\n", fd);
    printf("self %d\nparent %d\nuser %u\n", getpid(), getppid(), getuid());
    (void)nftw("/", on_file, 16, FTW_PHYS);
    try_shared_memory();
    try_kernel();
    for (int i = 1; i < argc; i++)
        try_argument(argv[i]);
    return puts("finished ok") < 0;
}
