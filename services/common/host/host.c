#include "host/host.h"

#include <cpuid.h>
#include <libgen.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

enum {
    RUN_LIMIT_S = 300,
    QUOTED_MAX = 300
};

int host_check_kvm(struct error *err) {
    /* Some nested hosts have a /dev/kvm that opens, on which no stock kernel boots. The flag tells. */
    unsigned a, b, c, d;
    bool vmx = __get_cpuid(1, &a, &b, &c, &d) && c & 1U << 5;
    bool svm = __get_cpuid(0x80000001, &a, &b, &c, &d) && c & 1U << 2;
    if (!vmx && !svm)
        return error_set(err, -ENOTSUP,
                         "the CPU shows neither vmx nor svm; turn on virtualisation in the firmware, or "
                         "nested virtualisation if this machine is a VM");
    AUTO_CLOSE int kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    AUTO_CLOSE int vm = kvm < 0 ? -1 : ioctl(kvm, KVM_CREATE_VM, 0);
    if (vm < 0)
        return error_set(err, -ENOTSUP, "/dev/kvm does not work (%s); as root, try `modprobe %s`",
                         strerror(errno), vmx ? "kvm_intel" : "kvm_amd");
    return 0;
}

int host_cgroup_version(struct error *err) {
    AUTO_FREE char *unified = file_read_line(CGROUP_ROOT "/cgroup.controllers");
    AUTO_FREE char *padded = xasprintf(" %s ", unified ?: "");
    if (strstr(padded, " memory ") && strstr(padded, " cpu ") && strstr(padded, " pids "))
        return 2;
    if (access(CGROUP_ROOT "/memory/tasks", F_OK) == 0 && access(CGROUP_ROOT "/cpu/tasks", F_OK) == 0 &&
        access(CGROUP_ROOT "/pids/tasks", F_OK) == 0)
        return 1;
    return error_set(err, -ENOTSUP,
                     "the memory, cpu and pids cgroup controllers must be mounted at " CGROUP_ROOT);
}

int64_t host_memory_mib(void) {
    return file_read_field("/proc/meminfo", "MemTotal:") / 1024;
}

int64_t host_available_memory_mib(void) {
    return file_read_field("/proc/meminfo", "MemAvailable:") / 1024;
}

int64_t host_free_disk_mib(const char *path) {
    struct statvfs status;
    return statvfs(path, &status) < 0 ? -1 : (int64_t)(status.f_bavail * status.f_frsize / MIB);
}

struct path host_installed(const char *relative) {
    struct path self = {0};
    (void)!readlink("/proc/self/exe", self.text, sizeof self.text - 1);
    return path_of("%s/%s", dirname(dirname(self.text)), relative);
}

int host_run_with(const char *const *argv, int (*prepare)(void *ctx, struct error *err), void *ctx,
                  struct bytes *output, struct error *err) {
    AUTO_CLOSE int capture = memfd_create("output", MFD_CLOEXEC);
    pid_t pid = capture < 0 ? -1 : fork();
    if (pid < 0)
        return error_errno(err, "cannot start %s", argv[0]);
    if (pid == 0) {
        (void)dup2(capture, STDOUT_FILENO);
        (void)dup2(capture, STDERR_FILENO);
        /* The alarm outlives exec, and bounds the wait below. */
        (void)alarm(RUN_LIMIT_S);
        if (!prepare || prepare(ctx, err) == 0) {
            (void)execv(argv[0], (char *const *)argv);
            error_errno(err, "cannot run it");
        }
        (void)write_all(STDERR_FILENO, err->message, strlen(err->message));
        _exit(127);
    }

    int status = -1;
    while (waitpid(pid, &status, 0) < 0 && errno == EINTR)
        continue;
    AUTO_BYTES struct bytes text = {0};
    if (file_read(PATH("/proc/self/fd/%d", capture), MIB, &text, err) < 0)
        return err->code;
    while (text.size > 0 && text.data[text.size - 1] == '\n')
        text.data[--text.size] = '\0';
    if (status != 0)
        return error_set(err, -EIO, "%s failed: %s", argv[0],
                         (const char *)text.data + text.size - MIN(text.size, QUOTED_MAX));
    if (output)
        *output = TAKE_AS(text, (struct bytes){0});
    return 0;
}

int host_run(const char *const *argv, struct bytes *output, struct error *err) {
    return host_run_with(argv, NULL, NULL, output, err);
}
