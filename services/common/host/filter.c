#include "host/filter.h"

#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/fs.h"
#include "base/text.h"

static const char ORDINARY[] =
    /* Descriptors and files. */
    "access chdir chmod close close_range copy_file_range dup dup2 dup3 faccessat faccessat2 fadvise64 fchdir "
    "fchmod fchmodat fcntl fdatasync flock fstat fstatfs fsync ftruncate getcwd getdents64 ioctl link linkat "
    "lseek lstat memfd_create mkdir mkdirat newfstatat open openat openat2 pipe pipe2 pread64 preadv preadv2 "
    "pwrite64 pwritev pwritev2 read readlink readlinkat readv rename renameat renameat2 rmdir sendfile stat "
    "statfs statx sync_file_range syncfs umask unlink unlinkat utimensat write writev "
    /* Waiting and time. */
    "alarm clock_getres clock_gettime clock_nanosleep epoll_create epoll_create1 epoll_ctl epoll_pwait "
    "epoll_pwait2 epoll_wait eventfd eventfd2 futex gettimeofday nanosleep poll ppoll pselect6 restart_syscall "
    "select time timerfd_create timerfd_gettime timerfd_settime times "
    /* Sockets. */
    "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmsg sendmmsg sendmsg "
    "sendto setsockopt shutdown socketpair "
    /* Memory. */
    "brk madvise membarrier mincore mmap mprotect mremap msync munmap "
    /* Itself, its threads and their signals. */
    "arch_prctl exit exit_group getcpu getegid geteuid getgid getgroups getpid getppid getrandom getresgid "
    "getresuid getrlimit getrusage gettid getuid prctl prlimit64 rseq rt_sigaction rt_sigpending rt_sigprocmask "
    "rt_sigreturn rt_sigsuspend rt_sigtimedwait sched_getaffinity sched_yield seccomp set_robust_list "
    "set_tid_address sigaltstack signalfd4 sysinfo tgkill tkill uname";

static int add_rules(scmp_filter_ctx filter, const struct filter_extras *extras) {
    AUTO(strings_done) struct strings names = {0};
    strings_add_words(&names, ORDINARY);
    strings_add_words(&names, extras->calls);
    /* A filter cannot see clone3's flags. Without it glibc uses clone, which may then make only threads. */
    int r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(clone), 1,
                             SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD));
    /* Room past a file's end would escape the limit on its size. */
    r = r
            ?: seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(fallocate), 1,
                                SCMP_A1(SCMP_CMP_MASKED_EQ, FALLOC_FL_KEEP_SIZE, 0));
    r = r
            ?: seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(fallocate), 1,
                                SCMP_A1(SCMP_CMP_EQ, FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE));
    for (size_t i = 0; r == 0 && i < COUNT(extras->families) && extras->families[i]; i++)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 1,
                             SCMP_A0(SCMP_CMP_EQ, extras->families[i]));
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
