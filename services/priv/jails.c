#include "jails.h"

#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <uthash.h>

#include "base/id.h"
#include "cgroups.h"
#include "confine.h"
#include "host/host.h"
#include "network.h"
#include "pool/pool.h"
#include "runtime.h"
#include "settings/settings.h"

enum {
    UID_COUNT = 8192,
    DEATH_WAIT_MS = 30000
};

struct waiter {
    done_fn *done;
    void *ctx;
};

struct jail {
    struct id id;
    /* -1 for a jail that was found with its VMM gone. The VMM is PID 1 there, so all else dies with it. */
    int pidfd;
    int uid_slot;
    /* Closes when the VMM's program starts; anything read from it is why that failed. */
    int report_fd;
    struct waiter launching, destroying;
    struct watch report, death, deadline;
    UT_hash_handle hh;
};

static struct jail *jails;
static bool uid_taken[UID_COUNT], have_kvm;
static struct watch child_signal;

static struct jail *find(const char *id) {
    struct jail *jail;
    HASH_FIND_STR(jails, id, jail);
    return jail;
}

static struct jail *add(const char *id, int pidfd, int uid_slot) {
    struct jail *jail = NEW(struct jail);
    *jail = (struct jail){.id = id_from(id), .pidfd = pidfd, .uid_slot = uid_slot, .report_fd = -1};
    if (uid_slot >= 0)
        uid_taken[uid_slot] = true;
    HASH_ADD_STR(jails, id.text, jail);
    return jail;
}

static void tell(struct waiter *waiter, const struct error *err) {
    done_fn *done = TAKE(waiter->done);
    if (done)
        done(waiter->ctx, err);
}

/* -1 if the cgroup is empty. */
static int open_vmm(const char *id, pid_t *pid) {
    *pid = cgroup_first_process(id);
    int pidfd = *pid > 0 ? pidfd_open(*pid, 0) : -1;
    /* Asked again, because the number could have gone to another process before it was opened. */
    if (cgroup_first_process(id) != *pid)
        close_at(&pidfd);
    return pidfd;
}

static void adopt_all(void) {
    AUTO(strings_done) struct strings ids = {0};
    cgroups_list(&ids);
    for (size_t i = 0; i < ids.count; i++) {
        pid_t pid;
        int pidfd = open_vmm(ids.items[i], &pid);
        int64_t slot =
            file_read_field(PATH("/proc/%d/status", pid), "Uid:") - setting_int("priv.jail_uid_base");
        add(ids.items[i], pidfd, pidfd >= 0 && slot >= 0 && slot < UID_COUNT ? (int)slot : -1);
    }
}

static void reap(void *ctx) {
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
}

int jails_start(struct error *err) {
    have_kvm = host_check_kvm(&(struct error){0}) == 0;
    if (cgroups_find(err) < 0 || cgroups_prepare(err) < 0 || runtime_prepare(have_kvm, err) < 0 ||
        confine_prepare(err) < 0)
        return err->code;
    adopt_all();
    watch_signal(&child_signal, SIGCHLD, reap, NULL);
    return 0;
}

int jails_sweep(struct error *err) {
    if (cgroups_find(err) < 0)
        return err->code;
    adopt_all();
    for (struct jail *jail = jails; jail; jail = jail->hh.next)
        (void)pidfd_send_signal(jail->pidfd, SIGKILL, NULL, 0);
    for (struct jail *jail = jails; jail; jail = jail->hh.next) {
        if (jail->pidfd >= 0)
            (void)poll(&(struct pollfd){.fd = jail->pidfd, .events = POLLIN}, 1, DEATH_WAIT_MS);
        if (cgroup_remove(jail->id.text, err) < 0)
            return err->code;
    }
    return cgroup_remove("", err);
}

bool jails_have_kvm(void) {
    return have_kvm;
}

void jails_list(struct strings *ids) {
    for (struct jail *jail = jails; jail; jail = jail->hh.next)
        strings_add(ids, "%s", jail->id.text);
}

static void on_report(void *arg) {
    struct jail *jail = arg;
    struct error err = {0};
    ssize_t size = read(jail->report_fd, &err, sizeof err);
    watch_stop(&jail->report);
    close_at(&jail->report_fd);
    tell(&jail->launching, size == sizeof err ? &err : NULL);
}

int jail_launch(const Berth__Priv__Launch *launch, const struct sock_fds *fds, done_fn *done, void *ctx,
                struct error *err) {
    /* In rotation, so that an id rests for as long as possible before it is used again. */
    static int slot;
    if (find(launch->vm_id))
        return error_set(err, -EEXIST, "%s has been launched already", launch->vm_id);
    if (HASH_COUNT(jails) >= UID_COUNT)
        return error_set(err, -EUSERS, "the node already has %d VMs", UID_COUNT);
    do
        slot = (slot + 1) % UID_COUNT;
    while (uid_taken[slot]);

    struct confined child;
    uid_t uid = setting_int("priv.jail_uid_base") + slot;
    if (cgroup_create(launch->vm_id, launch->resources, launch->background, err) < 0 ||
        confine_spawn(launch, fds, uid, have_kvm, &child, err) < 0) {
        (void)cgroup_remove(launch->vm_id, &(struct error){0});
        return err->code;
    }
    struct jail *jail = add(launch->vm_id, child.pidfd, slot);
    jail->report_fd = child.report_fd;
    jail->launching = (struct waiter){done, ctx};
    watch_fd(&jail->report, jail->report_fd, EV_READ, on_report, jail);
    return 0;
}

static void on_death(void *arg) {
    struct jail *jail = arg;
    struct error err;
    watch_stop(&jail->death);
    watch_stop(&jail->deadline);
    if (jail->report_fd >= 0 && jail->launching.done) {
        error_set(&err, -ECANCELED, "%s was ended as it started", jail->id.text);
        tell(&jail->launching, &err);
    }
    /* Fails if the VMM is still there. The jail then stays listed, and the node asks again. */
    if (cgroup_remove(jail->id.text, &err) < 0) {
        tell(&jail->destroying, &err);
        return;
    }
    tell(&jail->destroying, NULL);
    HASH_DEL(jails, jail);
    if (jail->uid_slot >= 0)
        uid_taken[jail->uid_slot] = false;
    watch_stop(&jail->report);
    close_at(&jail->report_fd);
    close_at(&jail->pidfd);
    free(jail);
}

int jail_destroy(const char *vm_id, done_fn *done, void *ctx, struct error *err) {
    struct jail *jail = find(vm_id);
    if (!jail) {
        done(ctx, NULL);
        return 0;
    }
    if (jail->destroying.done)
        return error_set(err, -EAGAIN, "%s is being ended already", vm_id);
    jail->destroying = (struct waiter){done, ctx};
    /* A jail that was starting when it was adopted has entered its cgroup since. */
    if (jail->pidfd < 0 && (jail->pidfd = open_vmm(vm_id, &(pid_t){0})) < 0) {
        on_death(jail);
        return 0;
    }
    /* Dying takes CPU time too. */
    (void)cgroup_promote(vm_id, err);
    (void)pidfd_send_signal(jail->pidfd, SIGKILL, NULL, 0);
    watch_fd(&jail->death, jail->pidfd, EV_READ, on_death, jail);
    watch_after(&jail->deadline, DEATH_WAIT_MS, on_death, jail);
    return 0;
}

int jail_promote(const char *vm_id, struct error *err) {
    return find(vm_id) ? cgroup_promote(vm_id, err) : error_set(err, -ENOENT, "there is no jail %s", vm_id);
}

/* The VMM's directory in /proc. */
static int open_process(const char *vm_id, struct error *err) {
    const struct jail *jail = find(vm_id);
    /* Until it has started, the process is a copy of this one. */
    if (!jail || jail->report_fd >= 0)
        return error_set(err, -ENOENT, "there is no jail %s", vm_id);
    AUTO_CLOSE int process =
        open(PATH("/proc/%d", cgroup_first_process(vm_id)), O_PATH | O_DIRECTORY | O_CLOEXEC);
    /* If the VMM is alive now, its number was its own when the directory was opened. */
    if (process < 0 || pidfd_send_signal(jail->pidfd, 0, NULL, 0) < 0)
        return error_errno(err, "cannot find the VMM of %s", vm_id);
    /* One that was adopted may be still starting. The directory is root's until its program runs. */
    struct stat status;
    if (fstatat(process, "maps", &status, 0) < 0 || status.st_uid < setting_int("priv.jail_uid_base"))
        return error_set(err, -ESRCH, "the VMM of %s is not running", vm_id);
    return TAKE_FD(process);
}

int jail_inspect(const char *vm_id, struct sock_fds *out, struct error *err) {
    static const char *const FILES[] = {"maps", "pagemap", "mem", "status"};
    AUTO_CLOSE int process = open_process(vm_id, err);
    if (process < 0)
        return process;
    for (size_t i = 0; i < COUNT(FILES); i++)
        if ((out->items[out->count++] = openat(process, FILES[i], O_RDONLY | O_CLOEXEC)) < 0)
            return error_errno(err, "cannot open the VMM's %s", FILES[i]);
    return 0;
}

int jail_open_sockets(const char *vm_id, struct sock_fds *out, struct error *err) {
    AUTO_CLOSE int process = open_process(vm_id, err);
    if (process < 0)
        return process;
    /* The VMM can change neither its root nor any name in it. */
    out->items[out->count++] =
        openat(process, "root" JAIL_SOCKETS, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return out->items[0] < 0 ? error_errno(err, "cannot open the VMM's sockets") : 0;
}

int jail_listen(const char *vm_id, struct sock_fds *out, struct error *err) {
    AUTO_CLOSE int process = open_process(vm_id, err);
    if (process < 0)
        return process;
    AUTO_CLOSE int namespace = openat(process, "ns/net", O_RDONLY | O_CLOEXEC);
    return namespace < 0 ? error_errno(err, "cannot open the VMM's network namespace")
                         : network_listen(namespace, out, err);
}
