#include "process.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/text.h"
#include "cgroup.h"
#include "channel/message.h"
#include "identity.h"
#include "model/wire_error.h"
#include "spawn.h"
#include "stream/stream.h"

enum {
    RUNNING_MAX = 512,
    ENDED_MAX = 1024,
    KEEP_ALL_MS = 15 * 60 * 1000,
    /* How long a killed command's end waits for the rest of its tree. */
    TREE_WAIT_MS = 2000,
    /* The most that a pipe can hold, and so the most that can be waiting when its writer ends. */
    LAST_OUTPUT_MAX = 1 << 20,
    LEAD_MAX = 128 * 1024,
    BULK_READ = 2048,
    GATHER_MS = 5,
    SHOWN_ARGV_BYTES = 4096,
    SHOWN_ENV_BYTES = 4096,
    SELECTABLE_US = 30 * 1000 * 1000,
};

static struct process *by_id, *running, *ended;
static size_t running_count, ended_count;
static struct watch child_signal;
static bool all_ending;

bool process_ended(const struct process *process) {
    return process->info->status != BERTH__GUEST__STATUS__STATUS_RUNNING;
}

struct process *processes_running(void) {
    return running;
}

/* The newest, since a pid or a tag may be used again. */
static struct process *select_from(struct process *list, const char *selector) {
    const char *pid = skip_prefix(selector, "pid:"), *tag = skip_prefix(selector, "tag:");
    struct process *process, *found = NULL;
    DL_FOREACH (list, process) {
        const Berth__Guest__Process *info = process->info;
        if (!process->hidden && (!info->ended_at || clock_now() - info->ended_at < SELECTABLE_US) &&
            (pid ? strtoul(pid, NULL, 10) == info->pid : tag && *tag && streq(tag, info->tag)))
            found = process;
    }
    return found;
}

int process_find(const char *id, struct process **out, struct error *err) {
    if (strchr(id, ':'))
        *out = select_from(running, id);
    else
        HASH_FIND_STR(by_id, id, *out);
    return *out ? 0 : error_set(err, ERR_NOT_FOUND, "the sandbox knows no such process");
}

int process_recall(const char *id, struct process **out, struct error *err) {
    return process_find(id, out, err) == 0 || (*out = select_from(ended, id)) ? 0 : err->code;
}

void process_notify(struct process *process) {
    struct observer *observer, *next;
    DL_FOREACH_SAFE (process->observers, observer, next)
        observer->changed(observer);
}

/* ---- Output ---- */

static void outlet_close(struct outlet *outlet) {
    watch_stop(&outlet->watch);
    close_at(&outlet->fd);
}

static size_t outlet_read(struct outlet *outlet) {
    static uint8_t buffer[STREAM_CHUNK];
    struct process *process = outlet->process;
    ssize_t got = outlet->fd < 0 ? 0 : read(outlet->fd, buffer, sizeof buffer);
    if (got > 0 && !process_ended(process)) {
        bool is_stderr = outlet == &process->outlets[1];
        journal_append(&process->journal, is_stderr, buffer, got);
        *(is_stderr ? &process->info->stderr_bytes : &process->info->stdout_bytes) += got;
    }
    /* A terminal reports its end as EIO. */
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        outlet_close(outlet);
    return MAX(got, 0);
}

static void drain_outlets(struct process *process) {
    for (struct outlet *outlet = process->outlets; outlet < process->outlets + 2; outlet++)
        for (size_t total = 0, got = 1; got > 0 && total < LAST_OUTPUT_MAX; total += got)
            got = outlet_read(outlet);
}

static bool outlets_closed(const struct process *process) {
    return process->outlets[0].fd < 0 && process->outlets[1].fd < 0;
}

static task_fn end;

static void announce_output(void *arg) {
    struct process *process = arg;
    watch_stop(&process->gather_timer);
    process->announced = process->journal.end;
    process_notify(process);
    process_reconsider(process);
}

/* Bulk output is gathered for a moment, since a message costs far more than its bytes. A prompt goes at once.
 */
static void on_output(void *arg) {
    struct process *process = ((struct outlet *)arg)->process;
    size_t got = outlet_read(arg);
    if (process->lingers &&
        (outlets_closed(process) || !linger_has_room(&process->linger, process->journal.end))) {
        process->info->output_cut = !outlets_closed(process);
        end(process);
        return;
    }
    if (got == 0 || process_ended(process))
        return;
    if (got < BULK_READ || process->journal.end - process->announced >= 2 * JOURNAL_BLOCK)
        announce_output(process);
    else if (!watch_active(&process->gather_timer))
        watch_after(&process->gather_timer, GATHER_MS, announce_output, process);
}

static void on_throttle_timer(void *process) {
    process_reconsider(process);
}

static void set_throttled(struct process *process, bool throttled) {
    process->throttled = throttled;
    for (struct outlet *outlet = process->outlets; outlet < process->outlets + 2; outlet++) {
        if (throttled || outlet->fd < 0)
            watch_stop(&outlet->watch);
        else
            watch_fd(&outlet->watch, outlet->fd, EV_READ, on_output, outlet);
    }
    /* A reader that dies says nothing; it only goes quiet. */
    if (throttled)
        watch_every(&process->throttle_timer, STREAM_TICK_MS, on_throttle_timer, process);
    else
        watch_stop(&process->throttle_timer);
}

void process_reconsider(struct process *process) {
    uint64_t lead = UINT64_MAX;
    struct observer *observer;
    DL_FOREACH (process->observers, observer) {
        uint64_t position = observer->position(observer);
        if (position != UINT64_MAX)
            lead = MIN(lead, process->journal.end - position);
    }
    /* Children that were held back would seem to have stopped working. */
    bool throttle = lead != UINT64_MAX && lead >= LEAD_MAX && !process->reaped && !all_ending;
    if (throttle != process->throttled)
        set_throttled(process, throttle);
}

void process_observe(struct process *process, struct observer *observer) {
    DL_APPEND(process->observers, observer);
}

void process_unobserve(struct process *process, struct observer *observer) {
    DL_DELETE(process->observers, observer);
    process_reconsider(process);
}

/* ---- Ending ---- */

static void forget(struct process *process) {
    for (struct observer *observer; (observer = process->observers);) {
        DL_DELETE(process->observers, observer);
        observer->forgotten(observer);
    }
    HASH_DEL(by_id, process);
    DL_DELETE(ended, process);
    ended_count--;
    watch_stop(&process->timer);
    outlet_close(&process->outlets[0]);
    outlet_close(&process->outlets[1]);
    journal_done(&process->journal);
    evbuffer_free(process->input);
    pb_free(process->info);
    free(process);
}

static void forget_oldest(void) {
    /* One whose processes live on is kept, since they write to its pipes. The pid limit bounds those. */
    struct process *process, *next;
    DL_FOREACH_SAFE (ended, process, next) {
        if (ended_count <= ENDED_MAX)
            break;
        if (!process->cgroup)
            forget(process);
    }
}

static void on_keep_time_over(void *arg) {
    journal_trim(&((struct process *)arg)->journal, JOURNAL_BLOCK);
}

static void release_if_empty(struct process *process) {
    if (process->cgroup && cgroup_empty(process->cgroup))
        cgroup_release(TAKE(process->cgroup));
}

static void record_result(struct process *process) {
    Berth__Guest__Process *info = process->info;
    int status = process->wait_status;
    info->signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    info->exit_code = info->signal ? 128 + info->signal : (uint32_t)WEXITSTATUS(status);
    info->ended_at = clock_now();
    /* A shell whose child was killed for memory exits with the same code, and for the same reason. */
    if (info->signal == SIGKILL && process->timed_out)
        info->status = BERTH__GUEST__STATUS__STATUS_TIMED_OUT;
    else if (info->exit_code == 128 + SIGKILL && !process->killed && cgroup_saw_oom_kill(process->cgroup))
        info->status = BERTH__GUEST__STATUS__STATUS_OOM_KILLED;
    else
        info->status =
            info->signal ? BERTH__GUEST__STATUS__STATUS_SIGNALED : BERTH__GUEST__STATUS__STATUS_EXITED;
}

static void end(void *arg) {
    struct process *process = arg;
    process->lingers = false;
    drain_outlets(process);
    terminal_hang_up(&process->leader);
    watch_stop(&process->gather_timer);
    record_result(process);
    process_input_close(process);
    process_notify(process);

    journal_seal(&process->journal);
    process_reconsider(process);
    watch_after(&process->timer, KEEP_ALL_MS, on_keep_time_over, process);
    DL_DELETE(running, process);
    running_count--;
    DL_APPEND(ended, process);
    ended_count++;
    release_if_empty(process);
    forget_oldest();
}

static struct linger_sample sample(const struct process *process) {
    return (struct linger_sample){process->journal.end, cgroup_cpu_us(process->cgroup)};
}

static void on_linger_look(void *arg) {
    struct process *process = arg;
    /* First, so that the CPU time shows a thread that went to sleep while the others were looked at. */
    bool runnable = cgroup_has_runnable(process->cgroup);
    drain_outlets(process);
    bool has_written = process->journal.end > process->linger.first.output_bytes;
    bool goes_on = linger_goes_on(&process->linger, sample(process), runnable);
    /* The end hangs a terminal up, which must not cut short a program's grace. */
    if (!outlets_closed(process) && (goes_on || all_ending)) {
        announce_output(process);
        return;
    }
    process->info->output_cut = !outlets_closed(process) && has_written && process->linger.left_ms <= 0;
    end(process);
}

static void end_or_linger(struct process *process) {
    drain_outlets(process);
    if (outlets_closed(process) || process->killed) {
        end(process);
        return;
    }
    int64_t limit_ms = INT64_MAX;
    if (process->step_ends_at)
        limit_ms = process->time_left_ms + MAX(process->step_ends_at - clock_monotonic_ms(), 0);
    process->lingers = true;
    process->linger = linger_begin(sample(process), limit_ms);
    watch_every(&process->timer, LINGER_LOOK_MS, on_linger_look, process);
    announce_output(process);
}

static void on_child_signal(void *ctx) {
    struct process *process, *next;
    bool saw_orphan = false;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        DL_FOREACH (running, process)
            if (process->info->pid == (uint32_t)pid && !process->reaped)
                break;
        saw_orphan |= !process;
        if (!process)
            continue;
        process->reaped = true;
        process->wait_status = status;
        if (process->killed && !cgroup_empty(process->cgroup))
            watch_after(&process->timer, TREE_WAIT_MS, end, process);
        else
            end_or_linger(process);
    }
    if (!saw_orphan)
        return;
    /* The last process of any tree is an orphan by then, so it is reaped here. */
    DL_FOREACH_SAFE (running, process, next)
        if (process->reaped && cgroup_empty(process->cgroup))
            end(process);
    DL_FOREACH (ended, process)
        release_if_empty(process);
}

void processes_start(void) {
    watch_signal(&child_signal, SIGCHLD, on_child_signal, NULL);
}

void processes_set_ending(bool ending) {
    struct process *process;
    all_ending = ending;
    DL_FOREACH (running, process)
        process_reconsider(process);
}

/* ---- Requests ---- */

static void kill_tree(struct process *process) {
    process->killed = true;
    if (process->cgroup)
        cgroup_kill(process->cgroup);
    /* In case it has moved itself to another cgroup. */
    if (!process->reaped)
        (void)kill((pid_t)process->info->pid, SIGKILL);
}

/* It is counted in steps, because under Firecracker the clock runs on while the guest is paused. */
static void count_down(void *arg) {
    struct process *process = arg;
    int64_t step = MIN(process->time_left_ms, SECOND_MS);
    process->time_left_ms -= step;
    if (step > 0) {
        process->step_ends_at = clock_monotonic_ms() + step;
        watch_after(&process->timer, step, count_down, process);
        return;
    }
    process->timed_out = !process->killed;
    kill_tree(process);
}

int process_signal(struct process *process, const Berth__Guest__Signal *signal, struct error *err) {
    if (signal->kill_tree) {
        kill_tree(process);
        return 0;
    }
    if (process->reaped)
        return error_set(err, ERR_FAILED_PRECONDITION, "the process has ended");
    /* To its process group, as a terminal would, and to those that it left behind in its first one. */
    pid_t pid = (pid_t)process->info->pid, group = getpgid(pid);
    if ((group < 0 || kill(-group, (int)signal->number) < 0) && kill(pid, (int)signal->number) < 0)
        return error_errno(err, "cannot send signal %u", signal->number);
    /* Once it has left the session too, that number may belong to another. */
    if (!process->has_terminal && group != process->session && getsid(pid) == process->session)
        (void)kill(-process->session, (int)signal->number);
    process->killed |= signal->number == SIGKILL;
    return 0;
}

int process_resize(struct process *process, const Berth__Guest__Terminal *size, struct error *err) {
    if (!process->has_terminal || !size || process->outlets[0].fd < 0)
        return error_set(err, ERR_FAILED_PRECONDITION, "the process has no open terminal");
    return terminal_resize(process->outlets[0].fd, size) < 0 ? error_errno(err, "cannot resize the terminal")
                                                             : 0;
}

static Berth__Guest__Process *describe(const Berth__Guest__Start *start, const struct child *child) {
    ProtobufCBinaryData argv[SHOWN_ARGV_COUNT];
    Berth__Guest__Process info = BERTH__GUEST__PROCESS__INIT;
    for (size_t room = SHOWN_ARGV_BYTES; room > 0 && info.n_argv < MIN(start->n_argv, COUNT(argv));
         info.n_argv++) {
        argv[info.n_argv] = pb_bytes(start->argv[info.n_argv].data, MIN(start->argv[info.n_argv].len, room));
        room -= argv[info.n_argv].len;
    }
    info.argv = argv;
    info.id = start->id;
    info.tag = start->tag;
    info.has_terminal = start->terminal != NULL;
    if (start->e2b && start->env && protobuf_c_message_get_packed_size(&start->env->base) <= SHOWN_ENV_BYTES)
        info.env = start->env;
    info.pid = child->pid;
    info.cwd = pb_bytes(child->cwd, strlen(child->cwd));
    info.user = pb_bytes(child->user, strlen(child->user));
    info.started_at = clock_now();
    return pb_copy(&info.base);
}

int process_start(const Berth__Guest__Start *start, struct process **out, struct error *err) {
    if (!id_valid(start->id, ""))
        return error_set(err, ERR_INVALID_REQUEST, "the process id is malformed");
    if (process_find(start->id, out, err) == 0)
        return 0;
    if (all_ending)
        return error_set(err, ERR_SERVICE_UNAVAILABLE, "the sandbox is shutting down");
    if (running_count >= RUNNING_MAX)
        return error_set(err, ERR_RATE_LIMITED, "the sandbox already runs %d commands", RUNNING_MAX);
    struct cgroup *cgroup;
    struct child child;
    if (cgroup_take(&cgroup, err) < 0)
        return err->code;
    if (spawn(start, cgroup_fd(cgroup), &child, err) < 0) {
        cgroup_release(cgroup);
        return err->code;
    }

    struct process *process = NEW(struct process);
    *process = (struct process){.id = id_from(start->id),
                                .info = describe(start, &child),
                                .cgroup = cgroup,
                                .outlets = {{process, child.out}, {process, child.err}},
                                .has_terminal = start->terminal,
                                .hidden = !*identity()->sandbox_id && !streq(start->id, GUEST_START_ID),
                                .session = child.session,
                                .leader = child.leader};
    free(child.cwd);
    process_input_open(process, child.in);
    journal_init(&process->journal);
    set_throttled(process, false);
    if ((process->time_left_ms = (int64_t)start->timeout_ms) > 0)
        count_down(process);
    HASH_ADD_STR(by_id, id.text, process);
    DL_APPEND(running, process);
    running_count++;
    *out = process;
    return 0;
}
