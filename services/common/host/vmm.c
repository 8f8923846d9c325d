#include "host/vmm.h"

#include "host/host.h"
#include "settings/settings.h"

bool vmm_parse_version(const char *text, struct vmm_version *out) {
    unsigned parts[3];
    const char *at = text + strcspn(text, DIGITS "\n");
    for (size_t i = 0; i < COUNT(parts); i++) {
        size_t length = strspn(at, DIGITS);
        if (length < 1 || length > 4 || (i + 1 < COUNT(parts) && at[length] != '.'))
            return false;
        parts[i] = (unsigned)strtoul(at, NULL, 10);
        at += length + 1;
    }
    *out = (struct vmm_version){parts[0], parts[1], parts[2]};
    return true;
}

int vmm_check_firecracker(struct vmm_version version, struct error *err) {
    const char *fault = NULL;
    if (version.major < 1 || (version.major == 1 && version.minor < 14))
        fault = "it cannot give freed memory back to the host";
    else if (version.major == 1 && version.minor == 14)
        fault = "1.14 has corrupted the Diff snapshots of guests with more than 3 GiB";
    else if (version.major == 1 && version.minor == 16 && version.patch <= 1)
        fault = "after a pause, new vsock connections to its guest hang";
    if (!fault)
        return 0;
    return error_set(err, -ENOTSUP,
                     "Firecracker %u.%u.%u is refused: %s. Use 1.15.1, or set priv.vmm to qemu",
                     version.major, version.minor, version.patch, fault);
}

static int ask_version(const char *program, const char *option, struct vmm_version *out, struct error *err) {
    AUTO_BYTES struct bytes text = {0};
    if (host_run((const char *[]){program, option, NULL}, &text, err) < 0)
        return err->code;
    return vmm_parse_version((const char *)text.data, out)
               ? 0
               : error_set(err, -EINVAL, "`%s %s` gives no version", program, option);
}

static char *find_firecracker(void) {
    const char *given = setting_text("priv.firecracker");
    return *given ? program_find(given)
                  : program_find(host_installed("bin/firecracker").text) ?: program_find("firecracker");
}

bool vmm_has_firecracker(void) {
    AUTO_FREE char *program = find_firecracker();
    return program;
}

static int use_firecracker(const char *program, struct vmm *out, struct error *err) {
    struct vmm_version format = {0};
    *out = (struct vmm){VMM_FIRECRACKER, path_of("%s", program)};
    if (ask_version(program, "--version", &out->version, err) < 0 ||
        vmm_check_firecracker(out->version, err) < 0 ||
        ask_version(program, "--snapshot-version", &format, err) < 0)
        return err->code;
    out->format = format.major;
    return 0;
}

static int use_qemu(struct vmm *out, struct error *err) {
    const char *name = setting_text("priv.qemu");
    AUTO_FREE char *program = program_find(name);
    if (!program)
        return error_set(err, -ENOENT,
                         "cannot find %s; install the package qemu-system-x86, or set priv.qemu", name);
    *out = (struct vmm){VMM_QEMU, path_of("%s", program)};
    return ask_version(program, "--version", &out->version, err);
}

int vmm_choose(bool kvm, struct vmm *out, struct error *err) {
    const char *choice = setting_text("priv.vmm"), *given = setting_text("priv.firecracker");
    if (streq(choice, VMM_QEMU))
        return use_qemu(out, err);
    AUTO_FREE char *program = find_firecracker();
    bool required = streq(choice, VMM_FIRECRACKER);
    if (!program && *given)
        return error_set(err, -ENOENT, "priv.firecracker is %s, and there is no such program", given);
    if (!program && required)
        return error_set(err, -ENOENT, "priv.vmm is firecracker, and there is none; " FIRECRACKER_ADVICE);
    return program && (kvm || required) ? use_firecracker(program, out, err) : use_qemu(out, err);
}
