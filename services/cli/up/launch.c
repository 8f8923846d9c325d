#include "launch.h"

#include <grp.h>
#include <libgen.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#include "host/filter.h"
#include "host/host.h"
#include "settings/settings.h"

void launch_done(struct launch *launch) {
    strings_done(&launch->argv);
    strings_done(&launch->env);
}

void launch_add_setting(struct launch *launch, const char *key, const char *value) {
    AUTO_FREE char *variable = setting_as_variable(key, value);
    strings_add(&launch->env, "%s", variable);
}

void launch_berth_program(struct launch *launch, const char *service) {
    strings_add(&launch->argv, "%s%s", host_installed("bin/berth-").text, service);
    settings_export(&launch->env);
    /* The supervisor has read the file, which the service's user may not be able to. */
    strings_add(&launch->env, "BERTH_CONFIG=");
    static const char *const PASSED[] = {"PATH", "ASAN_OPTIONS", "UBSAN_OPTIONS"};
    for (size_t i = 0; i < COUNT(PASSED); i++)
        if (getenv(PASSED[i]))
            strings_add(&launch->env, "%s=%s", PASSED[i], getenv(PASSED[i]));
}

/* The length of the first directory above `path` that others may not enter; 0 if there is none. */
static size_t closed_ancestor(const char *path) {
    struct stat status;
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));)
        if (stat(PATH("%.*s", (int)(slash - path), path), &status) < 0 || !(status.st_mode & S_IXOTH))
            return slash - path;
    return 0;
}

/* Covers each closed directory on the way with an empty one, and puts the tree back at its own path. */
static int graft(int tree, const char *path) {
    struct path part = path_of("%s/", path);
    for (char *slash = part.text; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        struct stat status;
        if ((mkdir(part.text, 0755) < 0 && access(part.text, F_OK) < 0) || stat(part.text, &status) < 0)
            return -1;
        if (slash[1] && !(status.st_mode & S_IXOTH) &&
            mount("cover", part.text, "tmpfs", MS_NOSUID | MS_NODEV, "mode=755") < 0)
            return -1;
    }
    return move_mount(tree, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH);
}

/*
 * A checkout or a stack may lie under a home of mode 0700. The child then gets a mount namespace
 * in which the way to those two is open, and the rest of that home is as hidden as it was.
 */
static int open_the_way(const struct launch *launch, struct error *err) {
    struct path program = path_of("%s", launch->argv.items[0]);
    const char *paths[] = {launch->stack->dir.text, dirname(program.text)};
    bool closed[] = {closed_ancestor(paths[0]), closed_ancestor(paths[1])};
    if (!closed[0] && !closed[1])
        return 0;
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0)
        return error_errno(err, "cannot make a mount namespace");
    int trees[COUNT(paths)];
    for (size_t i = 0; i < COUNT(paths); i++)
        trees[i] = open_tree(AT_FDCWD, paths[i], OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
    for (size_t i = 0; i < COUNT(paths); i++)
        if (closed[i] && graft(trees[i], paths[i]) < 0)
            return error_errno(err, "cannot make %s reachable", paths[i]);
    return 0;
}

static int become(void *arg, struct error *err) {
    const struct launch *launch = arg;
    pid_t parent = getppid();
    umask(022);
    AUTO_CLOSE int input = memfd_create("input", MFD_CLOEXEC);
    const char *text = launch->input ?: "";
    if (write_all(input, text, strlen(text)) < 0 || lseek(input, 0, SEEK_SET) < 0 ||
        dup2(input, STDIN_FILENO) < 0)
        return error_errno(err, "cannot make its stdin");
    if (launch->uid && (open_the_way(launch, err) < 0 || capabilities_drop(true, err) < 0))
        return err->code;
    /* Its own session, so that Ctrl-C reaches only the supervisor, which stops things in order. */
    if (setsid() < 0 || chdir(IN_STACK(launch->stack, "run")) < 0 || setgroups(0, NULL) < 0 ||
        setgid(launch->gid ?: launch->uid) < 0 || setuid(launch->uid) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_errno(err, "cannot become user %u", launch->uid);
    if (prctl(PR_SET_PDEATHSIG, launch->orphan_signal ?: SIGKILL) < 0 || getppid() != parent)
        return error_set(err, -ESRCH, "the supervisor has gone");
    (void)close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
    environ = launch->env.items;
    return 0;
}

pid_t launch_start(const struct launch *launch, const char *log, struct error *err) {
    AUTO_CLOSE int output = open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    /* Until exec, a signal would run the supervisor's handler, and reach its loop through their shared pipe.
     */
    sigset_t all, before;
    sigfillset(&all);
    (void)sigprocmask(SIG_SETMASK, &all, &before);
    pid_t pid = output < 0 ? -1 : fork();
    for (int number = 1; pid == 0 && number < NSIG; number++)
        (void)signal(number, SIG_DFL);
    (void)sigprocmask(SIG_SETMASK, &before, NULL);
    if (pid != 0)
        return pid < 0 ? error_errno(err, "cannot start %s", launch->argv.items[0]) : pid;

    (void)dup2(output, STDOUT_FILENO);
    (void)dup2(output, STDERR_FILENO);
    if (become((void *)launch, err) == 0) {
        (void)execv(launch->argv.items[0], launch->argv.items);
        error_errno(err, "cannot run %s", launch->argv.items[0]);
    }
    (void)dprintf(STDERR_FILENO, "%s\n", err->message);
    _exit(127);
}

int launch_run(const struct launch *launch, struct error *err) {
    return host_run_with((const char *const *)launch->argv.items, become, (void *)launch, NULL, err);
}
