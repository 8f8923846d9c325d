#include "confine.h"

#include <net/if.h>

#include <grp.h>
#include <linux/if_tun.h>
#include <linux/openat2.h>
#include <linux/sched.h>
#include <sched.h>

#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>

#include "cgroups.h"
#include "channel/message.h"
#include "host/filter.h"
#include "network.h"
#include "pool/pool.h"
#include "runtime.h"
#include "settings/settings.h"

/* Any directory will do, since the tmpfs covers it only in the child's namespace. */
#define NEW_ROOT "/sys"

enum {
    VMM_FILES_MAX = 1024,
    /* The kernel's own is at most 3 ms. */
    VMM_SLICE_NS = 4000000,
    MOUNTS_MAX = 7,
    REPORT_FD = JAIL_FIRST_PASSED_FD + SOCK_FDS_MAX
};

struct attachment {
    int tree;
    const char *target;
};

static struct bytes filter;

/* The VMM's own filter comes on top. This one holds even if it has none, or is taken over before it sets
 * that. */
int confine_prepare(struct error *err) {
    /* Firecracker makes its own sockets. In its namespaces there is nothing for one to reach. */
    return filter_compile(&(struct filter_extras){"execve", {runtime_is_qemu() ? 0 : AF_UNIX}}, &filter, err);
}

/* Firecracker opens it anew, so it is left in place for that user, and *out stays -1. */
static int make_tap(uid_t uid, int *out, struct error *err) {
    if (unshare(CLONE_NEWNET) < 0)
        return error_errno(err, "cannot make a network namespace");
    /* Or the tap would give itself a link-local address, and the host's kernel would answer on it. */
    (void)file_put("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1", err);
    AUTO_CLOSE int tap = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    struct ifreq create = {.ifr_name = JAIL_TAP, .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
    if (tap < 0 || ioctl(tap, TUNSETIFF, &create) < 0)
        return error_errno(err, "cannot make a tap with /dev/net/tun");
    if (network_raise_tap(err) < 0)
        return err->code;
    /* It then goes with the namespace, later. Closing it would hold the VMM's death up for tens of
     * milliseconds. */
    if (ioctl(tap, TUNSETOWNER, uid) < 0 || ioctl(tap, TUNSETPERSIST, 1) < 0)
        return error_errno(err, "cannot give the tap to user %u", uid);
    if (runtime_is_qemu())
        *out = TAKE_FD(tap);
    return 0;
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
    mounts[count++] = (struct attachment){
        detach_from_pool(POOL_VMS, launch->vm_id, runtime_is_qemu() ? POOL_FREED : POOL_DIFF, uid, err),
        runtime_is_qemu() ? JAIL_FREED : JAIL_DIFF};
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

/* Paths are in the working directory, which is the new root. */
static int copy_device(const char *path, mode_t mode) {
    struct stat device;
    return stat(path, &device) < 0 ? -1 : mknod(path + 1, S_IFCHR | mode, device.st_rdev);
}

/* The one directory that it can write is a few entries in memory, where no link is followed. */
static int furnish_for_firecracker(uid_t uid) {
    const char *sockets = &JAIL_SOCKETS[1];
    if (mkdir("dev/net", 0755) < 0 || copy_device("/dev/net/tun", 0666) < 0 || mkdir(sockets, 0755) < 0)
        return -1;
    return mount("sockets", sockets, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC | MS_NOSYMFOLLOW,
                 PATH("mode=711,size=4k,nr_inodes=8,uid=%u,gid=%u", uid, uid));
}

/* As Firecracker's jailer does, so that no two VMs' VMMs share the pages of their code. */
static int copy_program(void) {
    const char *program = runtime_program() + 1, *folder = &(JAIL_RUNTIME "/bin")[1];
    AUTO_CLOSE int from = open(program, O_RDONLY | O_CLOEXEC);
    if (from < 0 || mount("program", folder, "tmpfs", MS_NOSUID | MS_NODEV, "mode=755") < 0)
        return -1;
    AUTO_CLOSE int to = open(program, O_WRONLY | O_CREAT | O_CLOEXEC, 0555);
    for (ssize_t sent = 1; sent > 0;)
        if ((sent = sendfile(to, from, NULL, 64 * MIB)) < 0)
            return -1;
    close_at(&to);
    return mount(NULL, folder, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NODEV, NULL);
}

static int populate(const struct attachment *mounts, int count, uid_t uid, bool kvm) {
    if (mkdir("vm", 0755) < 0 || mkdir("dev", 0755) < 0 || symlink("usr/lib", "lib") < 0 ||
        symlink("usr/lib", "lib64") < 0 || copy_device("/dev/urandom", 0444) < 0 ||
        (kvm && copy_device("/dev/kvm", 0666) < 0) ||
        (!runtime_is_qemu() && furnish_for_firecracker(uid) < 0))
        return -1;
    for (const struct attachment *m = mounts; m < mounts + count; m++)
        if ((streq(m->target, JAIL_RUNTIME) ? mkdir(m->target + 1, 0755) : mknod(m->target + 1, S_IFREG, 0)) <
                0 ||
            move_mount(m->tree, "", AT_FDCWD, m->target + 1, MOVE_MOUNT_F_EMPTY_PATH) < 0)
            return -1;
    return runtime_is_qemu() ? 0 : copy_program();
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
        chdir(NEW_ROOT) < 0 || populate(mounts, count, uid, kvm) < 0)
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
    /* Firecracker writes a snapshot of the guest's memory. */
    rlim_t file_size =
        MAX(resources->disk_mib + GUEST_JOURNAL_MIB, runtime_is_qemu() ? 0 : resources->memory_mib) * MIB;
    if (capabilities_drop(true, err) < 0)
        return err->code;
    if (setsid() < 0 || sethostname("jail", 4) < 0 || setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) < 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){VMM_FILES_MAX, VMM_FILES_MAX}) < 0 ||
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){file_size, file_size}) < 0 || setgroups(0, NULL) < 0 ||
        setresgid(uid, uid, uid) < 0 || setresuid(uid, uid, uid) < 0)
        return error_errno(err, "cannot become user %u", uid);
    return filter_enter(filter, err);
}

/*
 * From Linux 6.12, a task that wakes takes the CPU at once from one with a longer slice. So no service waits
 * for a busy guest's turn to end. Shares of the CPU stay as they are, and older kernels ignore it.
 *
 * An emulator's thread wakes for each of its guest's timer ticks. If that could preempt, then on a crowded
 * host no guest would run for longer than it takes to handle one, and none would get its work done.
 */
static void schedule_vmm(bool kvm) {
    /* The kernel's struct sched_attr, whose header does not go with glibc's. */
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime_ns, deadline_ns, period_ns;
    } wanted = {sizeof wanted, kvm ? SCHED_OTHER : SCHED_BATCH, .nice = getpriority(PRIO_PROCESS, 0),
                .runtime_ns = VMM_SLICE_NS};
    (void)syscall(SYS_sched_setattr, 0, &wanted, 0);
}

static int enter_and_run(const Berth__Priv__Launch *launch, const struct sock_fds *fds, uid_t uid, bool kvm,
                         int *report, struct error *err) {
    if (cgroup_enter(launch->vm_id, err) < 0)
        return err->code;
    /* Should the host run out of memory, a VM goes before a service does. */
    (void)file_put("/proc/self/oom_score_adj", "500", err);
    schedule_vmm(kvm);
    if (unshare(CLONE_NEWCGROUP) < 0)
        return error_errno(err, "cannot make a cgroup namespace");
    int tap = -1;
    if (make_tap(uid, &tap, err) < 0 || change_root(launch, uid, kvm, err) < 0 ||
        place_descriptors(fds, tap, report, err) < 0 || drop_privilege(uid, launch->resources, err) < 0)
        return err->code;

    char **argv = xcalloc(launch->n_arguments + 2, sizeof *argv);
    argv[0] = (char *)runtime_program();
    for (size_t i = 0; i < launch->n_arguments; i++)
        argv[i + 1] = launch->arguments[i];
    char *env[] = {"QEMU_MODULE_DIR=" JAIL_LIBRARIES, "LD_PRELOAD=" SHIM_NAME, NULL};
    (void)execve(argv[0], argv, runtime_is_qemu() ? env : (char *[]){NULL});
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
