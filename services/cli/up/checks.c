#include "checks.h"

#include <libgen.h>
#include <sys/utsname.h>

#include "commands.h"
#include "host/host.h"
#include "host/vmm.h"
#include "nats.h"
#include "postgres.h"
#include "remembered.h"
#include "settings/settings.h"
#include "storage.h"

enum {
    MEMORY_MIN_MIB = 900,
    NEW_STACK_DISK_MIB = 2560,
    KERNEL_MIN = 514
};

enum {
    GOOD = 0,
    COULD_BE_BETTER = 1
};

/* Returns one of the above, or fails. The message is set in every case. */
typedef int check_fn(const struct stack *stack, struct error *note);

#define NOTE(verdict, note, ...) (FORMAT((note)->message, __VA_ARGS__), verdict)

int check_root(struct error *err) {
    return geteuid() == 0 ? 0 : error_set(err, -EPERM, "this needs root; run it with sudo");
}

static int check_system(const struct stack *stack, struct error *note) {
    struct utsname system;
    (void)uname(&system);
    char *rest;
    long version = strtol(system.release, &rest, 10) * 100 + MIN(strtol(rest + (*rest == '.'), NULL, 10), 99);
    if (!streq(system.machine, "x86_64"))
        return error_set(note, -ENOTSUP, "Berth needs x86-64, and this is %s; use an x86-64 machine or VM",
                         system.machine);
    if (version < KERNEL_MIN)
        return error_set(note, -ENOTSUP,
                         "Berth needs Linux 5.14 or later, and this is %s; upgrade the kernel",
                         system.release);
    return NOTE(GOOD, note, "Linux %s on %s", system.release, system.machine);
}

static int check_memory(const struct stack *stack, struct error *note) {
    intmax_t mib = host_memory_mib();
    if (mib < MEMORY_MIN_MIB)
        return error_set(note, -ENOMEM,
                         "Berth needs 1 GiB of memory, and this machine has %jd MiB; give it more", mib);
    return NOTE(GOOD, note, "%jd MiB, of which %jd MiB is available", mib,
                (intmax_t)host_available_memory_mib());
}

static int check_disk(const struct stack *stack, struct error *note) {
    struct path place = stack->dir;
    while (host_free_disk_mib(place.text) < 0 && !streq(place.text, "/")) {
        struct path child = place;
        place = path_of("%s", dirname(child.text));
    }
    intmax_t mib = host_free_disk_mib(place.text);
    if (mib >= NEW_STACK_DISK_MIB)
        return NOTE(GOOD, note, "%jd MiB free under %.300s", mib, place.text);
    /* A stack that exists must be able to start, if only to delete things. */
    error_set(
        note, -ENOSPC,
        "a stack needs %d MiB of disk, and %s has %jd MiB free; make room, or name another place with --dir",
        NEW_STACK_DISK_MIB, place.text, mib);
    return access(IN_STACK(stack, "stored"), F_OK) == 0 ? COULD_BE_BETTER : note->code;
}

static int check_vmm(const struct stack *stack, struct error *note) {
    struct vmm vmm;
    struct error why;
    bool kvm = host_check_kvm(&why) == 0;
    if (vmm_choose(kvm, &vmm, note) < 0)
        return note->code;
    struct path which = path_of("%u.%u.%u, from %.250s", vmm.version.major, vmm.version.minor,
                                vmm.version.patch, vmm.program.text);
    if (streq(vmm.name, VMM_FIRECRACKER))
        return kvm ? NOTE(GOOD, note, "Firecracker %s", which.text)
                   : error_set(note, -ENOTSUP, "priv.vmm is firecracker, which needs KVM: %s", why.message);
    if (streq(setting_text("priv.vmm"), VMM_QEMU))
        return NOTE(GOOD, note, "QEMU microvm %s", which.text);
    if (vmm_has_firecracker())
        return NOTE(COULD_BE_BETTER, note, "QEMU microvm %s. Firecracker is there, and needs KVM",
                    which.text);
    return NOTE(COULD_BE_BETTER, note,
                "QEMU microvm %s. For Firecracker, which needs KVM, " FIRECRACKER_ADVICE, which.text);
}

static int check_kvm(const struct stack *stack, struct error *note) {
    struct error why;
    if (host_check_kvm(&why) == 0)
        return NOTE(GOOD, note, "KVM");
    if (!setting_bool("node.allow_emulation"))
        return error_set(note, -ENOTSUP, "node.allow_emulation is false, and KVM cannot be used: %s",
                         why.message);
    return NOTE(COULD_BE_BETTER, note,
                "software emulation, which is slower and is not a hardware boundary. No KVM: %.300s",
                why.message);
}

static int check_cgroups(const struct stack *stack, struct error *note) {
    int version = host_cgroup_version(note);
    return version < 0 ? version : NOTE(GOOD, note, "version %d", version);
}

static int check_tun(const struct stack *stack, struct error *note) {
    if (access("/dev/net/tun", F_OK) < 0)
        return error_set(
            note, -ENOENT,
            "there is no /dev/net/tun; try `modprobe tun`, or pass the device to this container");
    return NOTE(GOOD, note, "a tap per sandbox, with no way out");
}

static int check_pool(const struct stack *stack, struct error *note) {
    struct error why = {0, "btrfs could not be mounted when the stack was made, or up.pool said so"};
    const char *kind = *stack->pool ? stack->pool : setting_text("up.pool");
    if (streq(kind, "btrfs") || (streq(kind, "auto") && storage_check_btrfs(&why) == 0))
        return NOTE(GOOD, note, "btrfs on a loop device%s",
                    *stack->pool ? "" : ", if the kernel can mount it");
    return NOTE(
        COULD_BE_BETTER, note,
        "a plain directory: without reflinks there, each new VM copies its whole disk (300 MiB for base). Why: %.300s",
        why.message);
}

static int check_postgres(const struct stack *stack, struct error *note) {
    struct path bin;
    if (stack->joined)
        return NOTE(GOOD, note, "the cluster's");
    return postgres_find(stack, &bin, note) ?: NOTE(GOOD, note, "%.300s", bin.text);
}

static int check_nats(const struct stack *stack, struct error *note) {
    AUTO_FREE char *path = NULL;
    if (stack->joined)
        return NOTE(GOOD, note, "the cluster's");
    return nats_find(&path, note) ?: NOTE(GOOD, note, "%.300s", path);
}

static int check_guest(const struct stack *stack, struct error *note) {
    if (access(host_installed("share/berth/kernel/id").text, F_OK) < 0 ||
        access(host_installed("share/berth/templates/releases").text, F_OK) < 0)
        return error_set(
            note, -ENOENT,
            "the guest kernel or the base template is missing; run deploy/quickstart --build-only");
    return NOTE(GOOD, note, "the kernel bundle and the base template are built");
}

static const struct {
    const char *name;
    check_fn *run;
} CHECKS[] = {{"system", check_system}, {"memory", check_memory}, {"disk", check_disk},
              {"vmm", check_vmm},       {"isolation", check_kvm}, {"cgroups", check_cgroups},
              {"network", check_tun},   {"pool", check_pool},     {"postgres", check_postgres},
              {"nats", check_nats},     {"guest", check_guest}};

int checks_require(const struct stack *stack, struct error *err) {
    for (size_t i = 0; i < COUNT(CHECKS); i++)
        if (CHECKS[i].run(stack, err) < 0)
            return err->code;
    return 0;
}

static int doctor(const struct arguments *arguments, struct error *err) {
    struct stack stack;
    AUTO(start_options_done) struct start_options options = {0};
    if (stack_locate(&stack, option(arguments, "dir"), err) < 0 ||
        start_options_read(&stack, arguments, &options, err) < 0 || start_options_apply(&options, err) < 0)
        return err->code;
    AUTO_JSON json_t *status = stack_load(&stack, err) < 0 ? stack_status(&stack) : NULL;
    if (status)
        FORMAT(stack.pool, "%s", json_member_text(status, "pool"));

    AUTO_JSON json_t *results = json_array();
    bool usable = true;
    for (size_t i = 0; i < COUNT(CHECKS); i++) {
        struct error note;
        int verdict = CHECKS[i].run(&stack, &note);
        const char *word = verdict < 0 ? "missing" : verdict == GOOD ? "ok" : "limited";
        usable &= verdict >= 0;
        (void)json_array_append_new(results, json_pack("{ss ss so}", "name", CHECKS[i].name, "status", word,
                                                       "message", json_text(note.message)));
        if (!option(arguments, "json"))
            printf("%-8s %-10s %s\n", word, CHECKS[i].name, note.message);
    }
    if (option(arguments, "json")) {
        AUTO_JSON json_t *report = json_pack("{sb sO}", "usable", usable, "checks", results);
        print_json(report);
    }
    return usable ? 0 : EXIT_FAILURE;
}

const struct command command_doctor = {
    .name = "doctor",
    .usage = "[OPTION]...",
    .summary = "Show what this host can do, and how to get better",
    .options = {OPTION_DIR, OPTIONS_OF_SETTINGS, OPTION_JSON},
    .run = doctor,
};
