#include "spawn.h"

#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <termios.h>

#include "base/fs.h"
#include "base/pb.h"
#include "base/text.h"
#include "channel/message.h"
#include "furnish.h"
#include "identity.h"
#include "model/spec.h"
#include "model/wire_error.h"
#include "trust/trust.h"

/* Opened at boot, since the workload may remove them. */
static int own_program = -1, null_device = -1;

/* Both ends of stdin, stdout and stderr. */
struct plumbing {
    int ours[3], theirs[3];
};

static void plumbing_done(struct plumbing *plumbing) {
    for (int i = 0; i < 3; i++) {
        close_at(&plumbing->ours[i]);
        close_at(&plumbing->theirs[i]);
    }
}

/* Where its NAME=VALUE is; NULL if it is not set. */
static char **find_variable(const struct strings *env, const char *name) {
    size_t length = strlen(name);
    for (size_t i = 0; i < env->count; i++)
        if (strncmp(env->items[i], name, length) == 0 && env->items[i][length] == '=')
            return &env->items[i];
    return NULL;
}

static void set_variable(struct strings *env, const char *name, const char *value) {
    char **known = find_variable(env, name);
    if (known)
        free(TAKE_AS(*known, xasprintf("%s=%s", name, value)));
    else
        strings_add(env, "%s=%s", name, value);
}

static void build_environment(struct strings *env, const Berth__Guest__Start *start,
                              const struct account *account) {
    const char *const defaults[][2] = {
        {"PATH", GUEST_PATH},
        {"HOME", account->home},
        {"USER", account->name},
        {"LOGNAME", account->name},
        {"SHELL", account->shell},
        {"LANG", "C.UTF-8"},
        {"BERTH_SANDBOX_ID", identity()->sandbox_id},
    };
    for (size_t i = 0; i < COUNT(defaults); i++)
        set_variable(env, defaults[i][0], defaults[i][1]);
    for (const struct trust_variable *each = TRUST_VARIABLES; each->name; each++)
        set_variable(env, each->name, each->value);
    /* Some servers listen on this name alone if it is set. E2B does not set it, and a start command outlives
     * it. */
    if (!start->e2b && !streq(start->id, GUEST_START_ID))
        set_variable(env, "HOSTNAME", identity()->hostname);
    if (start->terminal)
        set_variable(env, "TERM", "xterm-256color");
    const Berth__TemplateConfig *config = identity()->config;
    const Berth__Environment *layers[] = {config ? config->env : NULL, identity()->env, start->env};
    for (size_t layer = 0; layer < COUNT(layers); layer++)
        for (size_t i = 0; layers[layer] && i < layers[layer]->n_variables; i++)
            set_variable(env, layers[layer]->variables[i]->key, layers[layer]->variables[i]->value);
    const char *path = *find_variable(env, "PATH") + strlen("PATH=");
    if (!streq(path, GUEST_PATH))
        set_variable(env, SAVED_PATH, path);
}

/* NULL on failure. */
static char *choose_directory(const Berth__Guest__Start *start, const struct account *account,
                              struct error *err) {
    AUTO_FREE char *asked = xmemdup(start->cwd.data, start->cwd.len);
    const char *workdir = identity()->config ? identity()->config->workdir : "";
    AUTO_FREE char *path =
        *asked ? account_path(account, asked) : xstrdup(*workdir ? workdir : account->home);
    AUTO_CLOSE int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 || !*asked)
        return fd >= 0 ? TAKE(path) : xstrdup("/");
    /* E2B's clients look for the first wording. */
    if (errno == ENOENT)
        error_set(err, -EINVAL, "cwd %.300s does not exist", path);
    else
        error_set(err, -EINVAL, "cwd %.300s: %s", path, strerror(errno));
    return NULL;
}

int terminal_resize(int master, const Berth__Guest__Terminal *size) {
    return ioctl(master, TIOCSWINSZ, &(struct winsize){.ws_row = size->rows, .ws_col = size->cols});
}

static int open_terminal(struct plumbing *plumbing, const Berth__Guest__Terminal *size, uid_t owner) {
    int master = plumbing->ours[1] = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);
    if (master < 0 || unlockpt(master) < 0 || terminal_resize(master, size) < 0)
        return -1;
    int slave = plumbing->theirs[0] = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    struct termios modes;
    if (slave < 0 || fchown(slave, owner, (gid_t)-1) < 0 || tcgetattr(slave, &modes) < 0)
        return -1;
    modes.c_iflag |= IUTF8;
    plumbing->ours[0] = fcntl(master, F_DUPFD_CLOEXEC, 0);
    return plumbing->ours[0] < 0 ? -1 : tcsetattr(slave, TCSANOW, &modes);
}

/* Not an empty pipe for no stdin: programs such as ripgrep would read that in the place of their files. */
static int open_pipes(struct plumbing *plumbing, bool with_stdin, uid_t owner) {
    if (!with_stdin && (plumbing->theirs[0] = fcntl(null_device, F_DUPFD_CLOEXEC, 0)) < 0)
        return -1;
    for (int i = with_stdin ? 0 : 1; i < 3; i++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0)
            return -1;
        plumbing->ours[i] = ends[i == 0];
        plumbing->theirs[i] = ends[i != 0];
        /* The owner matters to a program that opens /dev/stdout. */
        if (fcntl(plumbing->ours[i], F_SETFL, O_NONBLOCK) < 0 ||
            (owner && fchown(ends[0], owner, (gid_t)-1) < 0))
            return -1;
    }
    return 0;
}

/* A NULL `cause` is errno's. */
static _Noreturn void child_fail(const char *subject, const char *cause, int status) {
    const char *parts[] = {subject, ": ", cause ?: strerrordesc_np(errno), "\n"};
    for (size_t i = 0; i < COUNT(parts); i++)
        (void)write_all(STDERR_FILENO, parts[i], strlen(parts[i]));
    _exit(status);
}

/* What the leader and the command's process work from. */
struct launch {
    const struct plumbing *plumbing;
    bool terminal;
    const struct account *account;
    const char *cwd;
    char **argv, **env;
    int cgroup_fd;
    /* The leader's result: the command's pid, or a negative errno. */
    pid_t pid;
};

/* guestd has threads, so this takes no lock, and changes ids without glibc's call to all of them. */
static _Noreturn void child_run(const struct launch *launch) {
    const struct account *account = launch->account;
    for (int i = 0; i < 3; i++)
        (void)dup2(launch->plumbing->theirs[launch->terminal ? 0 : i], i);
    /* SIGTTOU is still blocked, which lets a background group take the terminal. */
    if (launch->terminal && (setpgid(0, 0) < 0 || tcsetpgrp(STDIN_FILENO, getpid()) < 0))
        child_fail("the terminal", NULL, 126);
    sigset_t none;
    sigemptyset(&none);
    (void)signal(SIGPIPE, SIG_DFL);
    (void)sigprocmask(SIG_SETMASK, &none, NULL);
    /* As under Docker, a user starts in the directory even if it has no right to go there. */
    bool entered = chdir(launch->cwd) == 0;
    if (syscall(SYS_setgroups, account->group_count, account->groups) < 0 ||
        syscall(SYS_setgid, account->gid) < 0 || syscall(SYS_setuid, account->uid) < 0)
        child_fail(account->name, NULL, 126);
    if (!entered && chdir(launch->cwd) < 0)
        child_fail(launch->cwd, NULL, 126);
    environ = launch->env;
    const char *program = launch->argv[0];
    (void)execvp(program, launch->argv);
    if (errno != ENOENT && errno != ENOTDIR)
        child_fail(program, NULL, 126);
    child_fail(program,
               strchr(program, '/') && access(program, F_OK) == 0
                   ? "its interpreter or loader was not found; a script may have CRLF line ends"
                   : "command not found",
               127);
}

/* It runs in guestd's memory, and guestd waits, until it exits or executes. */
static int leader_run(void *arg) {
    struct launch *launch = arg;
    int gate[2];
    if (setsid() < 0 || pipe2(gate, O_CLOEXEC) < 0 ||
        (launch->terminal && ioctl(launch->plumbing->theirs[0], TIOCSCTTY, 0) < 0)) {
        launch->pid = -errno;
        return 1;
    }
    struct clone_args args = {.flags = CLONE_PARENT | CLONE_INTO_CGROUP | CLONE_CLEAR_SIGHAND,
                              .cgroup = launch->cgroup_fd};
    pid_t pid = (pid_t)syscall(SYS_clone3, &args, sizeof args);
    if (pid == 0) {
        /* Not before the leader has let guestd go on: a command that stopped its group would stop both. */
        char unused;
        close_at(&gate[1]);
        (void)!read(gate[0], &unused, 1);
        child_run(launch);
    }
    launch->pid = pid < 0 ? -errno : pid;
    if (pid > 0 && launch->terminal)
        (void)fexecve(own_program, (char *[]){TERMINAL_LEADER, NULL}, (char *[]){NULL});
    return 0;
}

/* The leader's pid, or -1. It has guestd's signal handlers, so every signal stays blocked in it. */
static pid_t launch_session(struct launch *launch, int *leader_fd) {
    /* execvp() copies the words of a script's command line onto the stack. */
    static _Alignas(16) uint8_t stack[256 * KIB];
    sigset_t all, before;
    sigfillset(&all);
    (void)pthread_sigmask(SIG_SETMASK, &all, &before);
    launch->pid = -EINTR;
    int flags = CLONE_VM | CLONE_VFORK | SIGCHLD | (launch->terminal ? CLONE_PIDFD : 0);
    pid_t leader = clone(leader_run, stack + sizeof stack, flags, launch, leader_fd);
    if (leader < 0)
        launch->pid = -errno;
    (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
    return leader;
}

_Noreturn void terminal_lead(void) {
    (void)prctl(PR_SET_NAME, TERMINAL_LEADER);
    for (;;)
        (void)pause();
}

void terminal_hang_up(int *leader) {
    if (*leader >= 0)
        (void)syscall(SYS_pidfd_send_signal, *leader, SIGKILL, NULL, 0);
    close_at(leader);
}

int spawn_start(struct error *err) {
    own_program = open("/proc/self/exe", O_PATH | O_CLOEXEC);
    if (own_program < 0)
        return error_errno(err, "cannot open guestd's own program");
    null_device = open("/dev/null", O_RDWR | O_CLOEXEC);
    return null_device < 0 ? error_errno(err, "cannot open /dev/null") : 0;
}

int spawn(const Berth__Guest__Start *start, int cgroup_fd, struct child *out, struct error *err) {
    AUTO(strings_done) struct strings argv = {0};
    AUTO(strings_done) struct strings env = {0};
    for (size_t i = 0; i < start->n_argv; i++) {
        AUTO_FREE char *word = pb_text(start->argv[i]);
        if (!word)
            return error_set(err, -EINVAL, "command[%zu] holds a NUL", i);
        strings_add(&argv, "%s", word);
    }
    if (argv.count == 0)
        return error_set(err, -EINVAL, "command is empty");
    struct account account;
    AUTO_FREE char *cwd = NULL;
    if ((start->e2b ? account_find_for_e2b : account_find)(identity_user(start->user), &account, err) < 0 ||
        !(cwd = choose_directory(start, &account, err)))
        return err->code;
    build_environment(&env, start, &account);

    AUTO(plumbing_done) struct plumbing plumbing = {{-1, -1, -1}, {-1, -1, -1}};
    if ((start->terminal ? open_terminal(&plumbing, start->terminal, account.uid)
                         : open_pipes(&plumbing, start->stdin, account.uid)) < 0)
        return error_set(err, ERR_FAILED_PRECONDITION, "cannot open the command's %s: %s",
                         start->terminal ? "terminal" : "pipes", strerror(errno));

    struct launch launch = {&plumbing, start->terminal, &account, cwd, argv.items, env.items, cgroup_fd};
    AUTO_CLOSE int leader = -1;
    pid_t session = launch_session(&launch, &leader);
    if (launch.pid < 0)
        return error_set(err, ERR_RATE_LIMITED, "the sandbox cannot start another process: %s",
                         strerror(-launch.pid));

    *out = (struct child){.pid = launch.pid,
                          .session = session,
                          .in = TAKE_FD(plumbing.ours[0]),
                          .out = TAKE_FD(plumbing.ours[1]),
                          .err = TAKE_FD(plumbing.ours[2]),
                          .leader = TAKE_FD(leader),
                          .cwd = TAKE(cwd)};
    FORMAT(out->user, "%s", account.name);
    return 0;
}
