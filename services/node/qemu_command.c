#include "qemu_command.h"

#include "channel/frame.h"

static void add_boot(struct strings *out, bool kvm, uint64_t tsc_khz) {
    strings_add_words(out, "-kernel " JAIL_KERNEL " -initrd " JAIL_INITRAMFS " -append");
    /* An emulated boot hangs in timer calibration unless it is told the frequency. The emulator
     * translates code anew for each address, so random ones would double the time that a program takes to
     * start. */
    char emulated[96] = "";
    if (!kvm)
        FORMAT(emulated, " tsc_early_khz=%ju tsc=reliable no_timer_check mitigations=off norandmaps",
               (uintmax_t)tsc_khz);
    strings_add(out, GUEST_KERNEL_ARGUMENTS " reboot=t page_reporting.page_reporting_order=5%s", emulated);
}

void qemu_command(struct strings *out, const struct machine_spec *spec, bool kvm, uint64_t tsc_khz) {
    bool boot = !*spec->image;
    strings_add_words(out, "-nodefaults -no-user-config -display none -L " JAIL_FIRMWARE " -bios qboot.rom "
                           "-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny "
                           "-M microvm,memory-backend=ram,suppress-vmdesc=on "
                           "-global migration.send-configuration=off -global virtio-mmio.force-legacy=off "
                           /* QEMU stays after the guest has gone, so that its console can be read. */
                           "-action reboot=shutdown,shutdown=pause");
    /* With erms and fsrm a guest copies memory by `rep movsb`, which is emulated a byte at a time. */
    strings_add_words(out, kvm ? "-accel kvm -cpu host"
                               : "-accel tcg,tb-size=64 -cpu max,la57=off,erms=off,fsrm=off");

    AUTO_FREE char *devices = xasprintf(
        "-name %s -smp %u -m %uM -object memory-backend-file,id=ram,size=%uM,mem-path=" JAIL_MEMORY
        ",share=off "
        "-chardev socket,id=monitor,fd=%d,server=on,wait=off -mon chardev=monitor,mode=control "
        "-chardev ringbuf,id=" QEMU_CONSOLE ",size=8192 -serial chardev:" QEMU_CONSOLE " "
        "-drive id=disk,if=none,format=raw,file=" JAIL_DISK ",file.locking=off,discard=unmap,werror=enospc,"
        "throttling.bps-total=%jd,throttling.iops-total=%jd "
        "-device virtio-blk-device,drive=disk "
        "-chardev socket,id=channel,fd=%d,server=on,wait=off -device virtio-serial-device,max_ports=2 "
        "-device virtserialport,chardev=channel,name=" CHANNEL_PORT_NAME " "
        "-netdev tap,id=net,fd=%d -device virtio-net-device,netdev=net,mac=" GUEST_MAC " "
        "-device virtio-balloon-device,free-page-reporting=on",
        spec->vm_id, spec->resources->vcpu, spec->resources->memory_mib, spec->resources->memory_mib,
        QEMU_MONITOR_FD, (intmax_t)(spec->limits.disk_mib * MIB), (intmax_t)spec->limits.disk_ops,
        QEMU_CHANNEL_FD, JAIL_TAP_FD);
    strings_add_words(out, devices);

    if (boot) {
        add_boot(out, kvm, tsc_khz);
    } else {
        strings_add(out, "-incoming");
        strings_add(out, "fd:%d", QEMU_STATE_FD);
    }
}
