#include "boot.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <net/route.h>
#include <sys/io.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/statfs.h>

#include "base/fs.h"
#include "base/text.h"
#include "cgroup.h"
#include "connections.h"
#include "furnish.h"
#include "journal.h"
#include "modules.h"
#include "network/link.h"

#define NEW_ROOT "/new-root"
#define EXT4_IOC_RESIZE_FS _IOW('f', 16, uint64_t)

struct mount {
    const char *type, *target, *options;
    unsigned long flags;
};

static const struct mount EARLY_MOUNTS[] = {
    {"devtmpfs", "/dev", "mode=755,size=1m", MS_NOSUID},
    {"proc", "/proc", NULL, MS_NOSUID | MS_NODEV | MS_NOEXEC},
    {"sysfs", "/sys", NULL, MS_NOSUID | MS_NODEV | MS_NOEXEC},
};

/* Sized so that full ones still leave memory for the next command. */
static const struct mount LATE_MOUNTS[] = {
    {"devpts", "/dev/pts", "gid=5,mode=620,ptmxmode=666", MS_NOSUID | MS_NOEXEC},
    {"tmpfs", "/dev/shm", "mode=1777,size=40%", MS_NOSUID | MS_NODEV},
    {"mqueue", "/dev/mqueue", NULL, MS_NOSUID | MS_NODEV | MS_NOEXEC},
    {"tmpfs", "/run", "mode=755,size=10%", MS_NOSUID | MS_NODEV},
    {"cgroup2", "/sys/fs/cgroup", NULL, MS_NOSUID | MS_NODEV | MS_NOEXEC},
};

static const char *const KERNEL_SETTINGS[][2] = {
    /* Runtimes reserve far more than they touch. What is really used beyond the guest's memory is an OOM
       kill. */
    {"vm/overcommit_memory", "1"},
    /* With the journal's commit interval: a crash loses only the writes of its last few seconds. */
    {"vm/dirty_expire_centisecs", "200"},
    {"vm/dirty_writeback_centisecs", "100"},
    /* The kernel's defaults are too low for file watchers and for Elasticsearch. */
    {"vm/max_map_count", "1048576"},
    /* The kernel's own default. Debian's lets no plain user profile its programs. */
    {"kernel/perf_event_paranoid", "2"},
    {"fs/inotify/max_user_instances", "1024"},
    {"fs/inotify/max_user_watches", "524288"},
    {"net/ipv6/conf/eth0/disable_ipv6", "1"},
    /* As in a container, any user may ping and listen on any port. */
    {"net/ipv4/ping_group_range", "0 2147483647"},
    {"net/ipv4/ip_unprivileged_port_start", "0"},
};

static int mount_all(const struct mount *mounts, size_t count, struct error *err) {
    for (const struct mount *m = mounts; m < mounts + count; m++) {
        (void)mkdir(m->target, 0755);
        if (mount(m->type, m->target, m->type, m->flags, m->options) < 0)
            return error_errno(err, "cannot mount %s", m->target);
    }
    return 0;
}

/*
 * The 8254 timer runs from reset, and a kernel that has no use for it leaves it so. QEMU would then wake 36
 * times a second for an idle guest. In mode 0 it counts down once and rests.
 */
static void stop_unused_timer(void) {
    enum {
        COUNTER_0 = 0x40,
        CONTROL = 0x43,
        PORTS = 4,
        COUNTER_0_MODE_0 = 0x30
    };
    AUTO_FREE char *handlers = file_read_line("/sys/kernel/irq/0/actions");
    if ((handlers && *handlers) || ioperm(COUNTER_0, PORTS, 1) < 0)
        return;
    outb(COUNTER_0_MODE_0, CONTROL);
    outb(0, COUNTER_0);
    outb(0, COUNTER_0);
    (void)ioperm(COUNTER_0, PORTS, 0);
}

int boot_start(struct error *err) {
    umask(022);
    (void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){65536, 1048576});
    /* The cgroups bound processes. */
    (void)setrlimit(RLIMIT_NPROC, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});
    return mount_all(EARLY_MOUNTS, COUNT(EARLY_MOUNTS), err) ?: modules_start(err);
}

static int grow_root(uint64_t bytes, struct error *err) {
    AUTO_CLOSE int fd = open(NEW_ROOT, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct statfs status;
    if (fd < 0 || fstatfs(fd, &status) < 0 ||
        ioctl(fd, EXT4_IOC_RESIZE_FS, &(uint64_t){bytes / status.f_bsize}) < 0)
        return error_errno(err, "cannot grow the file system to %ju MiB", (uintmax_t)(bytes / MIB));
    return 0;
}

static int switch_root(struct error *err) {
    for (const struct mount *m = EARLY_MOUNTS; m < EARLY_MOUNTS + COUNT(EARLY_MOUNTS); m++) {
        struct path target = path_of(NEW_ROOT "%s", m->target);
        (void)mkdir(target.text, 0755);
        if (mount(m->target, target.text, NULL, MS_MOVE, NULL) < 0)
            return error_errno(err, "cannot move %s", m->target);
    }
    if (chdir(NEW_ROOT) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 || chdir("/") < 0)
        return error_errno(err, "cannot switch to the disk");
    return 0;
}

static int raise_interface(const char *name, uint32_t address, uint32_t netmask, struct error *err) {
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq up = {.ifr_flags = IFF_UP | IFF_RUNNING | (streq(name, "lo") ? 0 : IFF_MULTICAST)},
                 host = {0}, mask = {0};
    FORMAT(up.ifr_name, "%s", name);
    FORMAT(host.ifr_name, "%s", name);
    FORMAT(mask.ifr_name, "%s", name);
    *(struct sockaddr_in *)&host.ifr_addr = (struct sockaddr_in){AF_INET, .sin_addr = {htonl(address)}};
    *(struct sockaddr_in *)&mask.ifr_addr = (struct sockaddr_in){AF_INET, .sin_addr = {htonl(netmask)}};
    if (ioctl(fd, SIOCSIFADDR, &host) < 0 || ioctl(fd, SIOCSIFNETMASK, &mask) < 0 ||
        ioctl(fd, SIOCSIFFLAGS, &up) < 0)
        return error_errno(err, "cannot set up %s", name);
    return 0;
}

static int add_default_route(struct error *err) {
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct rtentry route = {.rt_dst = {AF_INET}, .rt_genmask = {AF_INET}, .rt_flags = RTF_UP | RTF_GATEWAY};
    memcpy(&route.rt_gateway, &(struct sockaddr_in){AF_INET, .sin_addr = {htonl(GATEWAY_ADDRESS)}},
           sizeof route.rt_gateway);
    return ioctl(fd, SIOCADDRT, &route) < 0 ? error_errno(err, "cannot add the default route") : 0;
}

static int mount_late(struct error *err) {
    AUTO_CLOSE int covered = open("/run", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (mount_all(LATE_MOUNTS, COUNT(LATE_MOUNTS), err) < 0)
        return err->code;
    furnish_run(covered);
    return 0;
}

void boot_uncover_run(void) {
    (void)umount2("/run", MNT_DETACH);
    (void)dir_make("/run/lock", 01777, &(struct error){0});
}

int boot_prepare(uint64_t file_system_bytes, bool keep_size, struct error *err) {
    /* noinit_itable: or every clone would spend its first minutes zeroing the new inode tables. */
    if (mkdir(NEW_ROOT, 0755) < 0 ||
        mount(DISK_DEVICE, NEW_ROOT, "ext4", MS_NOATIME, "noinit_itable,discard,commit=2") < 0)
        return error_errno(err, "cannot mount the disk as ext4");
    /* One with recorded errors refuses any resize, and must still boot. */
    if ((!keep_size && grow_root(file_system_bytes, err) < 0) ||
        journals_start(DISK_DEVICE, file_system_bytes, err) < 0 || switch_root(err) < 0 ||
        mount_late(err) < 0 || connections_start(err) < 0 || cgroups_start(err) < 0)
        return err->code;

    static const char *const LINKS[][2] = {{"/proc/kcore", "/dev/core"},
                                           {"/proc/self/fd", "/dev/fd"},
                                           {"/proc/self/fd/0", "/dev/stdin"},
                                           {"/proc/self/fd/1", "/dev/stdout"},
                                           {"/proc/self/fd/2", "/dev/stderr"}};
    for (size_t i = 0; i < COUNT(LINKS); i++)
        if (symlink(LINKS[i][0], LINKS[i][1]) < 0)
            return error_errno(err, "cannot make %s", LINKS[i][1]);

    stop_unused_timer();
    for (size_t i = 0; i < COUNT(KERNEL_SETTINGS); i++)
        (void)file_put(PATH("/proc/sys/%s", KERNEL_SETTINGS[i][0]), KERNEL_SETTINGS[i][1],
                       &(struct error){0});
    modules_make_devices();
    furnish_disk();
    /* The image may have a link there that leads nowhere. */
    (void)dir_make("/run/lock", 01777, &(struct error){0});
    return raise_interface("lo", INADDR_LOOPBACK, IN_CLASSA_NET, err)
                                             ?: raise_interface("eth0", GUEST_ADDRESS, LINK_NETMASK, err) ?: add_default_route(err);
}
