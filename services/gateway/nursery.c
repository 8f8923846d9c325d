#include "nursery.h"

#include <signal.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/sock.h"
#include "base/text.h"
#include "host/filter.h"
#include "settings/settings.h"
#include "worker/worker.h"

static int orders = -1;

static void die_with(pid_t parent) {
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(EXIT_FAILURE);
}

static void hatch(const struct sock_fds *fds) {
    pid_t nursery = getpid(), pid = fork();
    if (pid == 0) {
        die_with(nursery);
        close_at(&orders);
        (void)prctl(PR_SET_NAME, "berth-worker");
        worker_run(fds->items[0], fds->items[1], fds->items[2]);
    }
    /* The worker does nothing until it has its policy, which follows this. */
    AUTO(sock_fds_done) struct sock_fds handle = {{pid < 0 ? -1 : pidfd_open(pid, 0)}, 1};
    (void)sock_send(fds->items[0], "\0", 1, &handle);
}

static _Noreturn void serve(struct bytes filter) {
    /* The proxy's password may be in either. */
    explicit_bzero((char *)setting_text("gateway.upstream_proxy"),
                   strlen(setting_text("gateway.upstream_proxy")));
    for (char **variable = environ; *variable; variable++)
        if (skip_prefix(*variable, "BERTH_"))
            explicit_bzero(*variable, strlen(*variable));
    (void)prctl(PR_SET_NAME, "berth-nursery");
    (void)signal(SIGCHLD, SIG_IGN);
    for (bool works = filter_enter(filter, &(struct error){0}) == 0; works;) {
        AUTO(sock_fds_done) struct sock_fds fds = {0};
        works = sock_receive(orders, &(char){0}, 1, &fds) > 0 && fds.count == 3;
        if (works)
            hatch(&fds);
    }
    _exit(0);
}

int nursery_start(struct error *err) {
    AUTO_BYTES struct bytes filter = {0};
    int ends[2];
    if (worker_prepare(err) < 0 ||
        filter_compile(&(struct filter_extras){"clone pidfd_open"}, &filter, err) < 0)
        return err->code;
    pid_t gateway = getpid(),
          pid = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0 ? -1 : fork();
    if (pid < 0)
        return error_errno(err, "cannot start the workers' nursery");
    orders = ends[pid == 0];
    close_at(&ends[pid != 0]);
    if (pid == 0) {
        die_with(gateway);
        serve(filter);
    }
    return fcntl(orders, F_SETFL, O_NONBLOCK) < 0 ? error_errno(err, "cannot reach the workers' nursery") : 0;
}

static void on_gone(void *unused) {
    log_error("the workers' nursery has ended");
    _exit(EXIT_FAILURE);
}

void nursery_watch(void) {
    static struct watch watch;
    watch_fd(&watch, orders, EV_READ, on_gone, NULL);
}

int nursery_hatch(int listener, int datagrams, struct error *err) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        return error_errno(err, "cannot make a worker's socket");
    AUTO_CLOSE int ours = ends[0];
    AUTO_CLOSE int theirs = ends[1];
    ssize_t sent = sock_send(orders, "\0", 1, &(struct sock_fds){{theirs, listener, datagrams}, 3});
    return sent < 0 ? error_set(err, (int)sent, "the nursery takes no order: %s", strerror((int)-sent))
                    : TAKE_FD(ours);
}
