#include "launcher.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>

#include "base/log.h"
#include "base/loop.h"
#include "base/sock.h"
#include "host/host.h"
#include "settings/settings.h"

static int orders = -1;

static _Noreturn void become_builder(const struct sock_fds *fds, char **env) {
    int channel = fds->items[0], lifeline = fds->items[1];
    struct path program = host_installed("bin/berth-builder");
    /* When the other end closes, the kernel sends that signal. */
    if (dup2(channel, STDIN_FILENO) >= 0 && dup2(channel, STDOUT_FILENO) >= 0 &&
        fcntl(lifeline, F_SETFD, 0) == 0 && fcntl(lifeline, F_SETOWN, getpid()) == 0 &&
        fcntl(lifeline, F_SETSIG, SIGKILL) == 0 && fcntl(lifeline, F_SETFL, O_ASYNC) == 0 &&
        poll(&(struct pollfd){lifeline}, 1, 0) == 0) {
        (void)signal(SIGCHLD, SIG_DFL);
        (void)execve(program.text, (char *[]){program.text, NULL}, env);
        log_error("cannot run %s: %s", program.text, strerror(errno));
    }
    _exit(EXIT_FAILURE);
}

static _Noreturn void serve(void) {
    (void)prctl(PR_SET_NAME, "berth-launcher");
    (void)signal(SIGCHLD, SIG_IGN);
    /* A signal to the whole group must leave it for as long as the edge drains. */
    (void)setsid();
    setting_unset("edge.bootstrap_key");
    setting_unset("database.url");
    struct strings env = {0};
    settings_export(&env);
    strings_add(&env, "BERTH_CONFIG=");
    for (;;) {
        AUTO(sock_fds_done) struct sock_fds fds = {0};
        if (sock_receive(orders, &(char){0}, 1, &fds) <= 0 || fds.count != 2)
            _exit(0);
        if (fork() == 0)
            become_builder(&fds, env.items);
    }
}

int launcher_start(struct error *err) {
    int ends[2];
    pid_t pid = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0 ? -1 : fork();
    if (pid < 0)
        return error_errno(err, "cannot start the builders' launcher");
    orders = ends[pid == 0];
    close_at(&ends[pid != 0]);
    if (pid == 0)
        serve();
    return fcntl(orders, F_SETFL, O_NONBLOCK) < 0 ? error_errno(err, "cannot reach the builders' launcher")
                                                  : 0;
}

static void on_gone(void *unused) {
    log_error("the builders' launcher has ended");
    _exit(EXIT_FAILURE);
}

void launcher_watch(void) {
    static struct watch watch;
    watch_fd(&watch, orders, EV_READ, on_gone, NULL);
}

int launcher_run(struct builder_ends *out, struct error *err) {
    int channel[2] = {-1, -1}, lifeline[2] = {-1, -1};
    bool made =
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel) == 0 && pipe2(lifeline, O_CLOEXEC) == 0;
    AUTO(sock_fds_done) struct sock_fds theirs = {{channel[0], lifeline[0]}, 2};
    AUTO(sock_fds_done) struct sock_fds ours = {{channel[1], lifeline[1]}, 2};
    if (!made || fcntl(channel[1], F_SETFL, O_NONBLOCK) < 0 || sock_send(orders, "\0", 1, &theirs) < 0)
        return error_set(err, -EAGAIN, "cannot start a builder: %s", strerror(errno));
    *out = (struct builder_ends){TAKE_FD(ours.items[0]), TAKE_FD(ours.items[1])};
    return 0;
}
