#include "keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fs.h"
#include "commands.h"
#include "model/wire_error.h"

enum {
    RENEW_MS = 20000,
    PIPE_FD = 3
};

static void keep(void) {
    struct id id;
    struct error err;
    if (read(PIPE_FD, &id, sizeof id) != sizeof id)
        return;
    struct path lease = path_of("/v1/sandboxes/%s/lease", id.text);
    while (poll(&(struct pollfd){.fd = PIPE_FD, .events = POLLIN}, 1, RENEW_MS) <= 0)
        if (api("PUT", lease.text, NULL, NULL, &err) == ERR_NOT_FOUND)
            return;
    (void)sandbox_delete(&id, &err);
}

/* Whoever reads the output of `run` must see it end with `run`. */
static void let_go_of_all_but(int pipe) {
    (void)dup2(pipe, PIPE_FD);
    (void)close_range(PIPE_FD + 1, ~0U, 0);
    int null = open("/dev/null", O_RDWR);
    for (int fd = 0; fd < PIPE_FD; fd++)
        (void)dup2(null, fd);
}

int keeper_start(struct keeper *keeper, struct error *err) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "cannot make a pipe");
    AUTO_CLOSE int reading = ends[0];
    AUTO_CLOSE int writing = ends[1];
    pid_t pid = fork();
    if (pid < 0)
        return error_errno(err, "cannot start a process");
    if (pid == 0) {
        close_at(&writing);
        (void)setsid();
        let_go_of_all_but(reading);
        keep();
        _exit(0);
    }
    *keeper = (struct keeper){pid, TAKE_FD(writing)};
    return 0;
}

void keeper_hold(const struct keeper *keeper, const struct id *sandbox_id) {
    (void)write_all(keeper->pipe, sandbox_id, sizeof *sandbox_id);
}

void keeper_stop(struct keeper *keeper) {
    (void)kill(keeper->pid, SIGKILL);
    (void)waitpid(keeper->pid, NULL, 0);
    close_at(&keeper->pipe);
}
