#include "cgroups.h"

#include "base/id.h"
#include "host/host.h"
#include "pool/pool.h"
#include "settings/settings.h"

enum controller {
    MEMORY,
    CPU,
    PIDS,
    CONTROLLER_COUNT
};

enum {
    /* The VMM's own memory: its program, buffers and, under emulation, translated code. */
    VMM_OVERHEAD_MIB = 256,
    VMM_THREADS = 128,
    CPU_PERIOD_US = 100000,
};

static const char *const CONTROLLER_NAMES[] = {"memory", "cpu", "pids"};
static bool is_v2;

static struct path directory(enum controller controller, const char *vm_id) {
    return path_of(CGROUP_ROOT "/%s/%s/%s", is_v2 ? "" : CONTROLLER_NAMES[controller],
                   setting_text("priv.cgroup"), vm_id);
}

static int hierarchy_count(void) {
    return is_v2 ? 1 : CONTROLLER_COUNT;
}

static int put(enum controller controller, const char *vm_id, const char *file, int64_t value,
               struct error *err) {
    char text[24];
    FORMAT(text, "%jd", (intmax_t)value);
    return file_put(PATH("%s/%s", directory(controller, vm_id).text, file), text, err);
}

int cgroups_find(struct error *err) {
    if (!text_is(setting_text("priv.cgroup"), LOWER DIGITS "-_", 1, 64))
        return error_set(err, -EINVAL, "priv.cgroup must be lower-case letters, digits, \"-\" and \"_\"");
    int version = host_cgroup_version(err);
    is_v2 = version == 2;
    return MIN(version, 0);
}

static int make(const char *vm_id, struct error *err) {
    for (int i = 0; i < hierarchy_count(); i++)
        if (mkdir(directory(i, vm_id).text, 0755) < 0 && errno != EEXIST)
            return error_errno(err, "cannot create the cgroup %s", directory(i, vm_id).text);
    return 0;
}

int cgroups_prepare(struct error *err) {
    static const char ENABLE[] = "+cpu +memory +pids";
    if (!is_v2)
        return make("", err);
    int r = file_put(CGROUP_ROOT "/cgroup.subtree_control", ENABLE, err);
    if (r == -EBUSY)
        return error_set(
            err, -EBUSY,
            "this container's top cgroup holds processes, so it cannot have children with limits; "
            "run it in the host's cgroup namespace, or move them into a child cgroup");
    return r
               ?: make("", err) ?: file_put(PATH("%s/cgroup.subtree_control", directory(0, "").text), ENABLE, err);
}

void cgroups_list(struct strings *vm_ids) {
    /* Made first and removed last, so this hierarchy has every VM that any has. */
    AUTO_DIR DIR *dir = opendir(directory(MEMORY, "").text);
    DIR_FOREACH (entry, dir)
        if (id_valid(entry->d_name, VM_ID_PREFIX))
            strings_add(vm_ids, "%s", entry->d_name);
}

static int set_weight(const char *vm_id, bool background, struct error *err) {
    return is_v2 ? put(CPU, vm_id, "cpu.weight", background ? 1 : 100, err)
                 : put(CPU, vm_id, "cpu.shares", background ? 10 : 1024, err);
}

int cgroup_promote(const char *vm_id, struct error *err) {
    return set_weight(vm_id, false, err);
}

int cgroup_create(const char *vm_id, const Berth__Resources *resources, bool background, struct error *err) {
    /* The last term is for page tables. */
    int64_t memory = (resources->memory_mib + VMM_OVERHEAD_MIB + resources->memory_mib / 128) * (int64_t)MIB;
    /* One more CPU than the guest has, for the VMM's own threads. */
    int64_t quota = (resources->vcpu + 1) * (int64_t)CPU_PERIOD_US;
    if (make(vm_id, err) < 0 ||
        put(MEMORY, vm_id, is_v2 ? "memory.max" : "memory.limit_in_bytes", memory, err) < 0 ||
        put(PIDS, vm_id, "pids.max", VMM_THREADS + resources->vcpu, err) < 0 ||
        set_weight(vm_id, background, err) < 0)
        return err->code;
    /* Or the limit would be on what it keeps out of swap. A kernel may count no swap. */
    if (put(MEMORY, vm_id, is_v2 ? "memory.swap.max" : "memory.memsw.limit_in_bytes", is_v2 ? 0 : memory,
            err) < 0 &&
        !is_v2)
        (void)put(MEMORY, vm_id, "memory.swappiness", 0, err);
    /* A kernel may be built without bandwidth control; the weight and the vCPU count still apply. */
    int r = put(CPU, vm_id, is_v2 ? "cpu.max" : "cpu.cfs_quota_us", quota, err);
    return r == -ENOENT ? 0 : r;
}

int cgroup_remove(const char *vm_id, struct error *err) {
    for (int i = hierarchy_count() - 1; i >= 0; i--)
        if (rmdir(directory(i, vm_id).text) < 0 && errno != ENOENT)
            return error_errno(err, "cannot remove the cgroup %s", directory(i, vm_id).text);
    return 0;
}

pid_t cgroup_first_process(const char *vm_id) {
    AUTO_BYTES struct bytes list = {0};
    (void)file_read(PATH("%s/cgroup.procs", directory(MEMORY, vm_id).text), 64 * KIB, &list,
                    &(struct error){0});
    int64_t pid;
    /* KVM puts a kernel thread there too, which is a child of process 2 and has no memory. */
    for (char *rest = (char *)list.data, *line; (line = strsep(&rest, "\n"));)
        if (text_to_int(line, 1, INT_MAX, &pid) &&
            (file_read_field(PATH("/proc/%s/status", line), "PPid:") != 2 ||
             file_read_field(PATH("/proc/%s/status", line), "VmSize:") >= 0))
            return (pid_t)pid;
    return 0;
}

int cgroup_open_for_clone(const char *vm_id) {
    return is_v2 ? open(directory(0, vm_id).text, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
}

int cgroup_enter(const char *vm_id, struct error *err) {
    for (int i = 0; !is_v2 && i < CONTROLLER_COUNT; i++)
        if (put(i, vm_id, "tasks", 0, err) < 0)
            return err->code;
    return 0;
}
