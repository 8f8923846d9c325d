#include "confine.h"

#include <net/if.h>

#include <grp.h>
#include <linux/if_tun.h>
#include <linux/openat2.h>
#include <linux/sched.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "cgroups.h"
#include "channel/message.h"
#include "pool/pool.h"
#include "runtime.h"
#include "settings/settings.h"

/* Any directory will do, since the tmpfs covers it only in the child's namespace. */
#define NEW_ROOT "/sys"

enum {
    VMM_FILES_MAX = 1024,
    MOUNTS_MAX = 7,
    REPORT_FD = JAIL_FIRST_PASSED_FD + SOCK_FDS_MAX
};

struct attachment {
    int tree;
    const char *target;
};

static scmp_filter_ctx filter;

/* QEMU's own filter comes on top. This one holds even if QEMU is taken over before it sets that. */
int confine_prepare(struct error *err) {
    static const char DENIED[] =
        "acct add_key bpf chroot delete_module fanotify_init finit_module fsconfig fsmount fsopen fspick "
        "init_module io_uring_enter io_uring_register io_uring_setup ioperm iopl kcmp kexec_file_load kexec_load "
        "keyctl mknod mknodat modify_ldt mount mount_setattr move_mount name_to_handle_at open_by_handle_at "
        "open_tree perf_event_open personality pidfd_getfd pivot_root process_vm_readv process_vm_writev ptrace "
        "quotactl reboot request_key setns socket swapoff swapon syslog umount2 unshare userfaultfd vmsplice";
    AUTO(strings_done) struct strings names = {0};
    strings_add_words(&names, DENIED);
    filter = checked(seccomp_init(SCMP_ACT_ALLOW));
    /* A filter cannot see clone3's flags. Without it glibc uses clone, which may then make only threads. */
    int r = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0)
                ?: seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(clone), 1,
                                    SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, 0))
                ?: seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(fork), 0)
                ?: seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(vfork), 0)
                /* Room past a file's end escapes the limit on its size. */
                ?: seccomp_rule_add(filter, SCMP_ACT_ERRNO(EOPNOTSUPP), SCMP_SYS(fallocate), 1,
                                    SCMP_A1(SCMP_CMP_MASKED_EQ, FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE, FALLOC_FL_KEEP_SIZE));
    for (size_t i = 0; r == 0 && i < names.count; i++)
        r = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), seccomp_syscall_resolve_name(names.items[i]), 0);
    return r < 0 ? error_set(err, r, "cannot build the seccomp filter: %s", strerror(-r)) : 0;
}

static int make_tap(struct error *err) {
    if (unshare(CLONE_NEWNET) < 0)
        return error_errno(err, "cannot make a network namespace");
    /* Or the tap would give itself a link-local address, and the host's kernel would answer on it. */
    (void)file_put("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1", err);
    AUTO_CLOSE int tap = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    AUTO_CLOSE int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq create = {.ifr_name = "tap0", .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
    struct ifreq up = {.ifr_name = "tap0", .ifr_flags = IFF_UP};
    if (tap < 0 || ioctl(tap, TUNSETIFF, &create) < 0 || ioctl(control, SIOCSIFFLAGS, &up) < 0)
        return error_errno(err, "cannot make a tap with /dev/net/tun");
    return TAKE_FD(tap);
}

/* A detached mount of one file or directory. */
static int detach(int fd, const char *name, uint64_t attributes, struct error *err) {
    AUTO_CLOSE int tree =
        fd < 0 ? -1 : open_tree(fd, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
    struct mount_attr change = {.attr_set = attributes | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV,
                                .attr_clr = ~attributes & MOUNT_ATTR_NOEXEC};
    if (tree < 0 || mount_setattr(tree, "", AT_EMPTY_PATH, &change, sizeof change) < 0)
        return error_errno(err, "cannot mount %s", name);
    return TAKE_FD(tree);
}

static int detach_trusted(const char *path, uint64_t attributes, struct error *err) {
    AUTO_CLOSE int fd = open(path, O_PATH | O_CLOEXEC);
    return detach(fd, path, attributes | MOUNT_ATTR_RDONLY, err);
}

/* The node agent writes these directories, so a name there may lead nowhere but to a file of its own. */
static int detach_from_pool(const char *area, const char *id, const char *file, uid_t writer,
                            struct error *err) {
    AUTO_CLOSE int pool = open(setting_text("node.pool_dir"), O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct path name = path_of("%s/%s/%s", area, id, file);
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
    AUTO_CLOSE int fd = (int)syscall(SYS_openat2, pool, name.text, &how, sizeof how);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_errno(err, "cannot open %s", name.text);
    if (!S_ISREG(status.st_mode) || status.st_uid != setting_int("priv.node_uid") || status.st_nlink != 1)
        return error_set(err, -EPERM, "%s is not a plain file of the node agent's", name.text);
    /* The VMM writes as the file's group, and so cannot change its mode. */
    if (writer && fchownat(fd, "", (uid_t)-1, writer, AT_EMPTY_PATH) < 0)
        return error_errno(err, "cannot share %s", name.text);
    return detach(fd, name.text, MOUNT_ATTR_NOEXEC | (writer ? 0 : MOUNT_ATTR_RDONLY), err);
}

static int collect_mounts(const Berth__Priv__Launch *launch, uid_t uid, struct attachment *mounts,
                          struct error *err) {
    int count = 0;
    mounts[count++] = (struct attachment){detach_trusted(runtime_directory(), 0, err), JAIL_RUNTIME};
    mounts[count++] =
        (struct attachment){detach_from_pool(POOL_VMS, launch->vm_id, POOL_DISK, uid, err), JAIL_DISK};
    mounts[count++] =
        (struct attachment){detach_from_pool(POOL_VMS, launch->vm_id, POOL_FREED, uid, err), JAIL_FREED};
    mounts[count++] =
        (struct attachment){detach_from_pool(POOL_VMS, launch->vm_id, POOL_STATE, uid, err), JAIL_STATE};
    if (*launch->image) {
        mounts[count++] = (struct attachment){
            detach_from_pool(POOL_IMAGES, launch->image, POOL_MEMORY, 0, err), JAIL_MEMORY};
    } else {
        const char *kernel = setting_text("node.kernel_dir");
        mounts[count++] =
            (struct attachment){detach_from_pool(POOL_VMS, launch->vm_id, POOL_MEMORY, 0, err), JAIL_MEMORY};
        mounts[count++] = (struct attachment){
            detach_trusted(PATH("%s/vmlinux", kernel), MOUNT_ATTR_NOEXEC, err), JAIL_KERNEL};
        mounts[count++] = (struct attachment){
            detach_trusted(PATH("%s/initramfs", kernel), MOUNT_ATTR_NOEXEC, err), JAIL_INITRAMFS};
    }
    for (int i = 0; i < count; i++)
        if (mounts[i].tree < 0)
            return err->code;
    return count;
}

/* Paths in the working directory, which is the new root. */
static int populate(const struct attachment *mounts, int count, bool kvm) {
    if (mkdir("vm", 0755) < 0 || mkdir("dev", 0755) < 0 || symlink("usr/lib", "lib") < 0 ||
        symlink("usr/lib", "lib64") < 0 || mknod("dev/urandom", S_IFCHR | 0444, makedev(1, 9)) < 0)
        return -1;
    struct stat device;
    if (kvm && (stat("/dev/kvm", &device) < 0 || mknod("dev/kvm", S_IFCHR | 0666, device.st_rdev) < 0))
        return -1;
    for (const struct attachment *m = mounts; m < mounts + count; m++)
        if ((streq(m->target, JAIL_RUNTIME) ? mkdir(m->target + 1, 0755) : mknod(m->target + 1, S_IFREG, 0)) <
                0 ||
            move_mount(m->tree, "", AT_FDCWD, m->target + 1, MOVE_MOUNT_F_EMPTY_PATH) < 0)
            return -1;
    return 0;
}

static int change_root(const Berth__Priv__Launch *launch, uid_t uid, bool kvm, struct error *err) {
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return error_errno(err, "cannot make the jail's mounts private");
    struct attachment mounts[MOUNTS_MAX];
    int count = collect_mounts(launch, uid, mounts, err);
    if (count < 0)
        return count;
    umask(0);
    if (mount("jail", NEW_ROOT, "tmpfs", MS_NOSUID | MS_NOEXEC, "mode=755,size=64k") < 0 ||
        chdir(NEW_ROOT) < 0 || populate(mounts, count, kvm) < 0)
        return error_errno(err, "cannot build the jail's root");
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0 ||
        mount(NULL, "/", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NOEXEC, NULL) < 0)
        return error_errno(err, "cannot enter the jail's root");
    return 0;
}

/* Everything is first moved above the places that are wanted, so no move overwrites a later source. */
static int place_descriptors(const struct sock_fds *fds, int tap, int *report, struct error *err) {
    int ends[2];
    if (pipe(ends) < 0)
        return error_errno(err, "cannot make the VMM's stdin");
    int wanted[REPORT_FD + 1] = {ends[0], fds->items[0],
                                 fds->items[0], [JAIL_TAP_FD] = tap, [REPORT_FD] = *report};
    for (int i = JAIL_FIRST_PASSED_FD; i < REPORT_FD; i++)
        wanted[i] = i - JAIL_TAP_FD < (int)fds->count ? fds->items[i - JAIL_TAP_FD] : -1;
    for (int i = 0; i <= REPORT_FD; i++)
        if (wanted[i] >= 0 && (wanted[i] = fcntl(wanted[i], F_DUPFD, REPORT_FD + 1)) < 0)
            return error_errno(err, "cannot pass a descriptor on");
    for (int i = 0; i <= REPORT_FD; i++)
        (void)(wanted[i] < 0 ? close(i) : dup3(wanted[i], i, i == REPORT_FD ? O_CLOEXEC : 0));
    *report = REPORT_FD;
    return close_range(REPORT_FD + 1, ~0U, 0) < 0 ? error_errno(err, "cannot close descriptors") : 0;
}

static int drop_privilege(uid_t uid, const Berth__Resources *resources, struct error *err) {
    rlim_t file_size = (resources->disk_mib + GUEST_JOURNAL_MIB) * MIB;
    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0; capability++)
        continue;
    if (setsid() < 0 || sethostname("jail", 4) < 0 || setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) < 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){VMM_FILES_MAX, VMM_FILES_MAX}) < 0 ||
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){file_size, file_size}) < 0 || setgroups(0, NULL) < 0 ||
        setresgid(uid, uid, uid) < 0 || setresuid(uid, uid, uid) < 0)
        return error_errno(err, "cannot become user %u", uid);
    int r = seccomp_load(filter);
    return r < 0 ? error_set(err, r, "cannot load the seccomp filter: %s", strerror(-r)) : 0;
}

static int enter_and_run(const Berth__Priv__Launch *launch, const struct sock_fds *fds, uid_t uid, bool kvm,
                         int *report, struct error *err) {
    if (cgroup_enter(launch->vm_id, err) < 0)
        return err->code;
    /* Should the host run out of memory, a VM goes before a service does. */
    (void)file_put("/proc/self/oom_score_adj", "500", err);
    int tap = make_tap(err);
    if (tap < 0 || change_root(launch, uid, kvm, err) < 0 || place_descriptors(fds, tap, report, err) < 0 ||
        drop_privilege(uid, launch->resources, err) < 0)
        return err->code;

    char **argv = xcalloc(launch->n_arguments + 2, sizeof *argv);
    argv[0] = JAIL_PROGRAM;
    for (size_t i = 0; i < launch->n_arguments; i++)
        argv[i + 1] = launch->arguments[i];
    char *env[] = {"QEMU_MODULE_DIR=" JAIL_LIBRARIES, "LD_PRELOAD=" SHIM_NAME, NULL};
    (void)execve(JAIL_PROGRAM, argv, env);
    return error_errno(err, "cannot run the VMM");
}

int confine_spawn(const Berth__Priv__Launch *launch, const struct sock_fds *fds, uid_t uid, bool kvm,
                  struct confined *out, struct error *err) {
    int ends[2], pidfd = -1;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "cannot make a pipe");
    AUTO_CLOSE int reader = ends[0];
    AUTO_CLOSE int writer = ends[1];
    AUTO_CLOSE int cgroup = cgroup_open_for_clone(launch->vm_id);
    struct clone_args args = {.flags = CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS |
                                       CLONE_PIDFD | CLONE_CLEAR_SIGHAND |
                                       (cgroup >= 0 ? CLONE_INTO_CGROUP : 0),
                              .pidfd = (uintptr_t)&pidfd,
                              .exit_signal = SIGCHLD,
                              .cgroup = MAX(cgroup, 0)};
    /* berth-priv has one thread, so the child may allocate. */
    long pid = syscall(SYS_clone3, &args, sizeof args);
    if (pid < 0)
        return error_errno(err, "cannot start a jail");
    if (pid == 0) {
        (void)enter_and_run(launch, fds, uid, kvm, &writer, err);
        (void)write_all(writer, err, sizeof *err);
        _exit(1);
    }
    *out = (struct confined){pidfd, TAKE_FD(reader)};
    return 0;
}
