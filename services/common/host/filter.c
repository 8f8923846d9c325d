#include "host/filter.h"

#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/kvm.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/fs.h"
#include "base/text.h"

static const char ORDINARY[] =
    /* Descriptors and files. */
    "access chdir chmod close close_range copy_file_range dup dup2 dup3 faccessat faccessat2 fadvise64 fchdir "
    "fchmod fchmodat fdatasync fstat fstatfs fsync ftruncate getcwd getdents64 link linkat "
    "lseek lstat memfd_create mkdir mkdirat newfstatat open openat openat2 pipe pipe2 pread64 preadv preadv2 "
    "pwrite64 pwritev pwritev2 read readlink readlinkat readv rename renameat renameat2 rmdir sendfile stat "
    "statfs statx sync_file_range syncfs umask unlink unlinkat utimensat write writev "
    /* Waiting and time. */
    "alarm clock_getres clock_gettime clock_nanosleep epoll_create epoll_create1 epoll_ctl epoll_pwait "
    "epoll_pwait2 epoll_wait eventfd eventfd2 futex gettimeofday nanosleep poll ppoll pselect6 restart_syscall "
    "select time timerfd_create timerfd_gettime timerfd_settime times "
    /* Sockets. */
    "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmsg sendmmsg sendmsg "
    "sendto setsockopt shutdown "
    /* Memory. */
    "brk madvise membarrier mincore mmap mprotect mremap msync munmap "
    /* Itself, its threads and their signals. */
    "arch_prctl exit exit_group getcpu getegid geteuid getgid getgroups getpid getppid getrandom getresgid "
    "getresuid getrlimit getrusage gettid getuid prctl prlimit64 rseq rt_sigaction rt_sigpending rt_sigprocmask "
    "rt_sigreturn rt_sigsuspend rt_sigtimedwait sched_getaffinity sched_yield seccomp set_robust_list "
    "set_tid_address sigaltstack signalfd4 sysinfo tgkill tkill uname";

/* Calls that are allowed while one argument, under a mask, has a value. */
static const struct {
    int call;
    unsigned argument;
    uint64_t mask, value;
} NARROW[] = {
    /* A filter cannot see clone3's flags. Without it glibc uses clone, which may then make only threads. */
    {SCMP_SYS(clone), 0, CLONE_THREAD, CLONE_THREAD},
    /* The other modes, and the file systems' own ioctls, can take room past the limit on a file's size. */
    {SCMP_SYS(fallocate), 1, UINT32_MAX & ~FALLOC_FL_ZERO_RANGE, 0},
    {SCMP_SYS(fallocate), 1, UINT32_MAX, FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE},
    {SCMP_SYS(ioctl), 1, 0xff00, KVMIO << 8},
    /* Those of tun, and the general ones such as FIONBIO. */
    {SCMP_SYS(ioctl), 1, 0xff00, 'T' << 8},
    /* F_DUPFD to F_SETFL, and no locks, whose memory no cgroup counts. */
    {SCMP_SYS(fcntl), 1, UINT32_MAX & ~3U, 0},
    {SCMP_SYS(fcntl), 1, UINT32_MAX, F_SETFL},
    {SCMP_SYS(fcntl), 1, UINT32_MAX, F_DUPFD_CLOEXEC},
    {SCMP_SYS(fcntl), 1, UINT32_MAX, F_ADD_SEALS},
    {SCMP_SYS(fcntl), 1, UINT32_MAX, F_GET_SEALS},
    {SCMP_SYS(socketpair), 0, UINT32_MAX, AF_UNIX},
};

static int allow_if(scmp_filter_ctx filter, int call, unsigned argument, uint64_t mask, uint64_t value) {
    return seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 1,
                            SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, mask, value));
}

static int add_rules(scmp_filter_ctx filter, const struct filter_extras *extras) {
    AUTO(strings_done) struct strings names = {0};
    strings_add_words(&names, extras->bare ? "" : ORDINARY);
    strings_add_words(&names, extras->calls);
    int r = !extras->bare ? 0 : allow_if(filter, SCMP_SYS(sendto), 3, MSG_FASTOPEN, 0) ?: allow_if(filter, SCMP_SYS(sendmsg), 2, MSG_FASTOPEN, 0);
    for (size_t i = 0; r == 0 && !extras->bare && i < COUNT(NARROW); i++)
        r = allow_if(filter, NARROW[i].call, NARROW[i].argument, NARROW[i].mask, NARROW[i].value);
    for (size_t i = 0; r == 0 && i < COUNT(extras->families) && extras->families[i]; i++)
        r = allow_if(filter, SCMP_SYS(socket), 0, UINT32_MAX, extras->families[i]);
    for (size_t i = 0; r == 0 && i < names.count; i++)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(names.items[i]), 0);
    return r;
}

int filter_compile(const struct filter_extras *extras, struct bytes *out, struct error *err) {
    AUTO_CLOSE int fd = memfd_create("filter", MFD_CLOEXEC);
    scmp_filter_ctx filter = checked(seccomp_init(SCMP_ACT_ERRNO(ENOSYS)));
    int r = add_rules(filter, extras) ?: seccomp_export_bpf(filter, fd);
    seccomp_release(filter);
    if (r < 0)
        return error_set(err, r, "cannot build the seccomp filter: %s", strerror(-r));
    return file_read(PATH("/proc/self/fd/%d", fd), BPF_MAXINSNS * sizeof(struct sock_filter), out, err);
}

int filter_enter(struct bytes program, struct error *err) {
    struct sock_fprog filter = {program.size / sizeof(struct sock_filter),
                                (struct sock_filter *)program.data};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) < 0)
        return error_errno(err, "cannot load the seccomp filter");
    return 0;
}

int capabilities_drop(bool keep_effective, struct error *err) {
    /* Only root can. For any other user, the ban on new privileges does as much. */
    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0; capability++)
        continue;
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    if (keep_effective && syscall(SYS_capget, &header, sets) < 0)
        return error_errno(err, "cannot read the capabilities");
    /* This empties the ambient set too. */
    sets[0].inheritable = sets[1].inheritable = 0;
    return syscall(SYS_capset, &header, sets) < 0 ? error_errno(err, "cannot drop capabilities") : 0;
}
