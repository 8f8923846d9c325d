/*
 * Every process but guestd belongs to the workload, so one kill(-1) reaches them all, whatever cgroup,
 * session or namespace they have moved to. All descend from guestd, so they have ended once it has no child.
 * A thread does the waiting, while the loop goes on reaping them and reading their last output.
 */
#include "shutdown.h"

#include <signal.h>
#include <sys/reboot.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/log.h"
#include "process.h"
#include "procfs.h"
#include "task.h"

enum {
    LOOK_US = 10000,
    /* A process that is stuck in the kernel may never act on SIGKILL. */
    KILL_WAIT_MS = 2000,
    POWER_GRACE_MS = 10000,
    /* So that `reboot` itself can return first. */
    POWER_DELAY_US = 250000,
    WAITING_MAX = 16
};

/*
 * An interactive shell ignores SIGTERM, and ends when its terminal hangs up. It passes that SIGHUP on to its
 * jobs, so it is sent only after they have ended. Shells are picked before the SIGTERM, since other programs
 * begin to ignore that while they clean up.
 */
struct terminals {
    /* The processes that have a terminal and have not been seen to end. */
    struct proc_stat *processes;
    size_t count;
};

static struct terminals find_terminals(void) {
    struct terminals found = {0};
    struct proc_stat process;
    AUTO_DIR DIR *proc = opendir("/proc");
    for (pid_t pid; (pid = proc_next(proc));) {
        if (!proc_stat_read(pid, &process) || !process.has_terminal)
            continue;
        found.processes = xrealloc(found.processes, found.count + 1, sizeof process);
        found.processes[found.count++] = process;
    }
    return found;
}

static bool has_jobs(const struct terminals *terminals, pid_t shell) {
    for (size_t i = 0; i < terminals->count; i++)
        if (terminals->processes[i].parent == shell)
            return true;
    return false;
}

static void hang_up_on_idle_shells(struct terminals *terminals) {
    const uint64_t term_bit = UINT64_C(1) << (SIGTERM - 1);
    for (size_t i = terminals->count; i-- > 0;) {
        struct proc_stat *process = &terminals->processes[i], now;
        if (!proc_stat_read(process->pid, &now) || now.state == 'Z') {
            *process = terminals->processes[--terminals->count];
        } else if (process->ignored_signals & term_bit && !has_jobs(terminals, process->pid) &&
                   now.state == 'S') {
            /* Not sooner: bash puts off a signal that comes while it writes its prompt until the next key. */
            (void)kill(process->pid, SIGHUP);
            process->ignored_signals = 0;
        }
    }
}

static bool workload_lives(void) {
    siginfo_t unused;
    return waitid(P_ALL, 0, &unused, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

static void on_workload_ended(void *unused) {
    processes_set_ending(false);
}

static void end_workload(uint64_t grace_ms) {
    struct terminals terminals = find_terminals();
    (void)kill(-1, SIGTERM);
    (void)kill(-1, SIGCONT);
    for (int64_t began = clock_monotonic_ms();
         workload_lives() && (uint64_t)(clock_monotonic_ms() - began) < grace_ms; (void)usleep(LOOK_US))
        hang_up_on_idle_shells(&terminals);
    free(terminals.processes);

    for (int64_t began = clock_monotonic_ms();
         workload_lives() && clock_monotonic_ms() - began < KILL_WAIT_MS; (void)usleep(LOOK_US))
        (void)kill(-1, SIGKILL);
}

/* One thread, so that a repeated request signals nobody twice. */
static struct workers *worker(void) {
    static struct workers *workers;
    if (!workers)
        workers = workers_new(1, WAITING_MAX);
    return workers;
}

static int terminate(void *grace_ms, struct error *err) {
    end_workload(*(uint64_t *)grace_ms);
    loop_post(on_workload_ended, NULL);
    return 0;
}

int serve_terminate(struct stream *stream, const Berth__Guest__Request *request, struct error *err) {
    processes_set_ending(true);
    task_start(stream, worker(), terminate, xmemdup(&request->terminate->grace_ms, sizeof(uint64_t)));
    return 0;
}

/* Halting would leave the VM there with nothing to answer in it, so that powers off too. */
static struct power_signal {
    int number, command;
    struct watch watch;
} power_signals[] = {{SIGTERM, RB_AUTOBOOT}, {SIGUSR1, RB_POWER_OFF}, {SIGUSR2, RB_POWER_OFF}};

static int power_down(void *arg, struct error *err) {
    const struct power_signal *asked = arg;
    (void)usleep(POWER_DELAY_US);
    end_workload(POWER_GRACE_MS);
    sync();
    (void)reboot(asked->command);
    return error_errno(err, "the kernel refused");
}

static void on_power_down_failed(void *asked, const struct error *err) {
    log_error("cannot shut down: %s", err->message);
    processes_set_ending(false);
}

static void on_power_signal(void *asked) {
    processes_set_ending(true);
    workers_run(worker(), power_down, on_power_down_failed, asked);
}

void shutdown_watch_signals(void) {
    for (struct power_signal *each = power_signals; each < power_signals + COUNT(power_signals); each++)
        watch_signal(&each->watch, each->number, on_power_signal, each);
}
