#include "firecracker_setup.h"

#include "pool/jail.h"

enum {
    /* A tenth of a second's worth at a time, so that a guest at its limit is slow rather than stalled. */
    REFILLS_PER_S = 10,
    REPORTING_ORDER_MIN = 5,
    REPORTING_ORDER_MAX = 10,
    /* Half of Linux's default for a process. */
    MAPPINGS_MAX = 32768
};

static void add(json_t *requests, const char *line, json_t *body) {
    (void)json_array_append_new(requests, checked(json_pack("[so]", line, body)));
}

/* One of size zero is no limit. */
static json_t *bucket(int64_t per_s) {
    return json_pack("{sI si}", "size", (json_int_t)howmany(per_s, REFILLS_PER_S), "refill_time",
                     1000 / REFILLS_PER_S);
}

static json_t *limiter(int64_t mib_per_s, int64_t ops_per_s) {
    return json_pack("{so so}", "bandwidth", bucket(mib_per_s * (int64_t)MIB), "ops", bucket(ops_per_s));
}

static json_t *disk(const struct rate_limits *limits) {
    return json_pack("{ss so}", "drive_id", "disk", "rate_limiter",
                     limiter(limits->disk_mib, limits->disk_ops));
}

static json_t *network(const struct rate_limits *limits) {
    return json_pack("{ss so so}", "iface_id", "net", "rx_rate_limiter", limiter(limits->network_mib, 0),
                     "tx_rate_limiter", limiter(limits->network_mib, 0));
}

static json_t *with(json_t *object, json_t *more) {
    (void)json_object_update_new(object, more);
    return object;
}

/* Each range that a loaded VM gives back becomes a mapping of its own, so a large one gives back larger ones.
 */
static int reporting_order(uint64_t memory_mib) {
    int order = REPORTING_ORDER_MIN;
    while (order < REPORTING_ORDER_MAX && memory_mib * MIB / (4 * KIB << order) > MAPPINGS_MAX)
        order++;
    return order;
}

static void add_boot(json_t *requests, const struct machine_spec *spec) {
    /* Firecracker ends when the guest resets the machine through the keyboard controller. */
    AUTO_FREE char *arguments =
        xasprintf(GUEST_KERNEL_ARGUMENTS " reboot=k page_reporting.page_reporting_order=%d",
                  reporting_order(spec->resources->memory_mib));
    add(requests, "PUT /machine-config",
        json_pack("{si si sb}", "vcpu_count", (int)spec->resources->vcpu, "mem_size_mib",
                  (int)spec->resources->memory_mib, "track_dirty_pages", true));
    add(requests, "PUT /boot-source",
        json_pack("{ss ss ss}", "kernel_image_path", JAIL_KERNEL, "initrd_path", JAIL_INITRAMFS, "boot_args",
                  arguments));
    /* Only Writeback honours the guest's flushes. */
    add(requests, "PUT /drives/disk",
        with(disk(&spec->limits), json_pack("{ss sb sb ss}", "path_on_host", JAIL_DISK, "is_root_device",
                                            false, "is_read_only", false, "cache_type", "Writeback")));
    add(requests, "PUT /network-interfaces/net",
        with(network(&spec->limits),
             json_pack("{ss ss}", "host_dev_name", JAIL_TAP, "guest_mac", GUEST_MAC)));
    add(requests, "PUT /vsock",
        json_pack("{si ss}", "guest_cid", 3, "uds_path", JAIL_SOCKETS "/" FIRECRACKER_VSOCK_SOCKET));
    add(requests, "PUT /balloon",
        json_pack("{si sb sb}", "amount_mib", 0, "deflate_on_oom", false, "free_page_reporting", true));
    add(requests, "PUT /actions", json_pack("{ss}", "action_type", "InstanceStart"));
}

static void add_load(json_t *requests, const struct machine_spec *spec) {
    add(requests, "PUT /snapshot/load",
        json_pack("{ss s{ss ss} sb sb}", "snapshot_path", JAIL_STATE, "mem_backend", "backend_type", "File",
                  "backend_path", JAIL_MEMORY, "track_dirty_pages", true, "resume_vm", true));
    /* The snapshot has the limits of the node that took it. */
    add(requests, "PATCH /drives/disk", disk(&spec->limits));
    add(requests, "PATCH /network-interfaces/net", network(&spec->limits));
}

json_t *firecracker_setup(const struct machine_spec *spec) {
    json_t *requests = json_array();
    (*spec->image ? add_load : add_boot)(requests, spec);
    return requests;
}
