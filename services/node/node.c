#include "node.h"

#include <cpuid.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>
#include <time.h>
#include <x86intrin.h>

#include "base/clock.h"
#include "base/id.h"
#include "base/log.h"
#include "host/host.h"
#include "host/vmm.h"
#include "model/platform.h"
#include "model/policy.h"
#include "model/wire_error.h"
#include "pool/pages.h"
#include "pool/pool.h"
#include "settings/settings.h"

enum {
    FILE_THREADS = 4,
    CAPTURE_THREADS = 8,
    FILE_JOBS_MAX = 16384,
    TSC_SAMPLE_US = 30000,
    KEY_FORMAT = 1
};

struct node node;

struct tsc_sample {
    uint64_t ticks;
    double ms;
};

/* The quickest of a few tries, since being descheduled between the two clocks would skew every guest's. */
static struct tsc_sample sample_tsc(void) {
    struct tsc_sample best = {0};
    uint64_t shortest = UINT64_MAX;
    for (int i = 0; i < 16; i++) {
        struct timespec now;
        uint64_t before = __rdtsc();
        (void)clock_gettime(CLOCK_MONOTONIC, &now);
        uint64_t took = __rdtsc() - before;
        if (took < shortest)
            best =
                (struct tsc_sample){before + took / 2, (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6};
        shortest = MIN(shortest, took);
    }
    return best;
}

static uint64_t measure_tsc_khz(void) {
    struct tsc_sample first = sample_tsc();
    (void)usleep(TSC_SAMPLE_US);
    struct tsc_sample second = sample_tsc();
    return (uint64_t)((double)(second.ticks - first.ticks) / (second.ms - first.ms));
}

static int load_key(struct error *err) {
    struct path path = pool_path(POOL_NODE, "", "key");
    uint8_t fresh[1 + SEAL_KEY_SIZE] = {KEY_FORMAT};
    random_fill(fresh + 1, SEAL_KEY_SIZE);
    if (access(path.text, F_OK) < 0 && file_replace(path.text, fresh, sizeof fresh, 0600, true, err) < 0)
        return err->code;
    AUTO(bytes_wipe) struct bytes stored = {0};
    if (file_read(path.text, KIB, &stored, err) < 0)
        return err->code;
    if (stored.size != sizeof fresh || stored.data[0] != KEY_FORMAT)
        return error_set(err, -EBADMSG, "%s is not a key of format %d", path.text, KEY_FORMAT);
    node.key = seal_key_from(stored.data + 1);
    return 0;
}

static bool try_reflink(void) {
    AUTO_CLOSE int from = open(POOL_PATH(POOL_NODE, "", ""), O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
    AUTO_CLOSE int to = open(POOL_PATH(POOL_NODE, "", ""), O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
    return ioctl(to, FICLONE, from) == 0;
}

/* With a page of zeros, which some would turn into a hole. */
static bool try_holes(void) {
    static const uint8_t PAGE[PAGE_BYTES];
    const off_t start = 17 * PAGE_BYTES, end = 18 * PAGE_BYTES;
    AUTO_CLOSE int fd = open(POOL_PATH(POOL_NODE, "", ""), O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
    return ftruncate(fd, 4 * MIB) == 0 && write_at(fd, PAGE, sizeof PAGE, start) == 0 && fsync(fd) == 0 &&
           lseek(fd, 0, SEEK_DATA) == start && lseek(fd, start, SEEK_HOLE) == end;
}

/* An emulated guest sees nothing of the host's CPU or kernel. */
static void describe_cpu(struct platform *platform) {
    enum {
        OSXSAVE = 1 << 27,
        OSPKE = 1 << 4
    };
    unsigned unused, features[PLATFORM_FEATURE_BYTES / 4] = {0};
    if (!platform->kvm)
        return;
    (void)__get_cpuid(1, &platform->cpu, &unused, &features[0], &unused);
    (void)__get_cpuid_count(7, 0, &unused, &features[1], &features[2], &features[4]);
    (void)__get_cpuid_count(0xd, 0, &features[5], &unused, &unused, &unused);
    (void)__get_cpuid(0x80000001, &unused, &unused, &features[3], &unused);
    /* These say what the host's kernel has turned on, and whether it is itself a guest. */
    features[0] &= ~(OSXSAVE | 1U << 31);
    features[2] &= ~OSPKE;
    memcpy(platform->features, features, sizeof features);
    struct utsname system;
    char *rest;
    (void)uname(&system);
    platform->linux_major = strtoul(system.release, &rest, 10);
    platform->linux_minor = strtoul(rest + (*rest == '.'), NULL, 10);
}

/* A store in a directory is lost with the node, so snapshots there would guard against nothing. */
static int64_t default_durable_interval(void) {
    int64_t seconds = setting_int("node.durable_interval_s");
    return seconds && skip_prefix(setting_text("volume.store"), "s3://") ? seconds * SECOND_MS : NEVER;
}

const struct driver *node_driver_for(const char *platform) {
    return platform_has_vmm(platform, VMM_FIRECRACKER) ? &firecracker_driver : &qemu_driver;
}

int node_init(const Berth__Priv__Description *description, struct error *err) {
    const struct driver *driver =
        streq(description->vmm, VMM_FIRECRACKER) ? &firecracker_driver : &qemu_driver;
    if (!description->kvm && driver == &firecracker_driver)
        return error_set(err, -ENOTSUP,
                         "KVM does not work here and priv.vmm is firecracker; see `berth doctor`");
    if (!description->kvm && !setting_bool("node.allow_emulation"))
        return error_set(err, -ENOTSUP,
                         "KVM does not work here and node.allow_emulation is false; see `berth doctor`");
    AUTO_FREE char *kernel = file_read_line(PATH("%s/id", setting_text("node.kernel_dir")));
    if (!kernel)
        return error_set(err, -ENOENT, "%s holds no kernel bundle", setting_text("node.kernel_dir"));

    struct platform platform = {driver->name,       driver->layout,     description->snapshot_format,
                                description->major, description->minor, description->kvm};
    describe_cpu(&platform);
    node = (struct node){.id = setting_text("node.id"),
                         .driver = driver,
                         .platform = xstrdup(platform_describe(&platform).text),
                         .kvm = description->kvm,
                         .tsc_khz = measure_tsc_khz(),
                         .has_reflinks = try_reflink(),
                         .has_exact_holes = try_holes(),
                         .limits = {setting_int("node.disk_mib_per_s"), setting_int("node.disk_ops_per_s"),
                                    setting_int("node.network_mib_per_s")},
                         .durable_interval_ms = default_durable_interval(),
                         .files = workers_new(FILE_THREADS, FILE_JOBS_MAX),
                         .captures = workers_new(CAPTURE_THREADS, FILE_JOBS_MAX)};
    node.build = xasprintf("%s vmm=%s kernel=%s tsc=%ju", node.platform, description->vmm_fingerprint, kernel,
                           (uintmax_t)(node.tsc_khz + 5000) / 10000);
    log_info("platform: %s", node.build);
    return load_key(err);
}

int node_check_pressure(struct error *err) {
    int64_t memory = host_available_memory_mib(), disk = pool_free_mib();
    if (memory < setting_int("node.min_free_memory_mib"))
        return error_set(err, ERR_CAPACITY_UNAVAILABLE, "only %jd MiB of memory is available",
                         (intmax_t)memory);
    if (disk < setting_int("node.min_free_disk_mib"))
        return error_set(err, ERR_CAPACITY_UNAVAILABLE, "only %jd MiB of the pool is free", (intmax_t)disk);
    return 0;
}

int64_t node_memory_mib(void) {
    return setting_int("node.memory_mib") ?: host_memory_mib();
}
