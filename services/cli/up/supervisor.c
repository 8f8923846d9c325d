#include "supervisor.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/sock.h"
#include "cli.h"
#include "settings/settings.h"

enum {
    START_LIMIT_MS = 300000,
    PROBE_MS = 10,
    BACKOFF_MIN_MS = 100,
    BACKOFF_MAX_MS = 5000,
    /* A child that lasted this long is restarted at once. */
    STABLE_MS = 3000,
    /* Deaths of one child that fail a start. */
    START_DEATHS_MAX = 5,
    STOP_LIMIT_MS = 15000,
    LOG_MAX = 16 << 20,
    LOG_CHECK_MS = 10000,
};

static const char *const STATE_NAMES[] = {"stopped", "starting", "running", "restarting", "stopping"};

static struct {
    struct supervision *plan;
    enum {
        PHASE_STARTING,
        PHASE_RUNNING,
        PHASE_STOPPING
    } phase;
    int stage, notify_fd;
    struct error failure;
    struct watch signals[4], notifications, deadline, log_check;
} self;

#define EACH_CHILD(child)                                                                                    \
    for (struct child *child = self.plan->children; child < self.plan->children + self.plan->child_count;    \
         child++)

static struct path log_of(const char *name) {
    return path_of("%s/log/%s.log", self.plan->stack->dir.text, name);
}

/* Of each child. */
static int64_t stop_limit_ms(void) {
    return STOP_LIMIT_MS + (setting_int("edge.drain_delay_s") + setting_int("edge.drain_s")) * SECOND_MS;
}

static void write_status(void) {
    static const char *const PHASES[] = {"starting", "running", "stopping"};
    json_t *services = json_array();
    EACH_CHILD (child)
        (void)json_array_append_new(services,
                                    json_pack("{ss so ss si}", "name", child->name, "pid",
                                              child->pid ? json_integer(child->pid) : json_null(), "state",
                                              STATE_NAMES[child->state], "restarts", child->restarts));
    AUTO_JSON json_t *status = json_pack(
        "{ss si ss so ss ss sI so}", "state", PHASES[self.phase], "pid", getpid(), "url", self.plan->url,
        "domain", json_text(setting_text("edge.domain")), "pool", self.plan->stack->pool, "node_id",
        setting_text("node.id"), "stop_limit_ms", (json_int_t)stop_limit_ms(), "services", services);
    AUTO_FREE char *text = json_line(status);
    struct error err;
    if (file_replace(IN_STACK(self.plan->stack, "run/status.json"), text, strlen(text), 0644, false, &err) <
        0)
        cli_note("%s", err.message);
}

static void set_state(struct child *child, enum child_state state) {
    child->state = state;
    watch_stop(&child->timer);
    write_status();
}

/* ---- Stopping ---- */

static void on_stop_overdue(void *arg) {
    struct child *child = arg;
    cli_note("%s does not stop; killing it", child->name);
    (void)kill(child->pid, SIGKILL);
}

static void continue_stopping(void) {
    int last_stage = -1;
    EACH_CHILD (child)
        last_stage = child->pid ? MAX(last_stage, child->stage) : last_stage;
    EACH_CHILD (child) {
        if (!child->pid && child->state != CHILD_STOPPED) {
            set_state(child, CHILD_STOPPED);
        } else if (child->pid && child->stage == last_stage && child->state != CHILD_STOPPING) {
            set_state(child, CHILD_STOPPING);
            (void)kill(child->pid, child->stop_signal ?: SIGTERM);
            watch_after(&child->timer, stop_limit_ms(), on_stop_overdue, child);
        }
    }
    if (last_stage < 0)
        loop_stop();
}

static void stop(const struct error *failure) {
    if (self.phase == PHASE_STOPPING)
        return;
    if (failure)
        self.failure = *failure;
    self.phase = PHASE_STOPPING;
    watch_stop(&self.deadline);
    continue_stopping();
}

static void on_stop_signal(void *ctx) {
    stop(self.phase == PHASE_STARTING ? &(struct error){-EINTR, "stopped before it was ready"} : NULL);
}

/* ---- Starting ---- */

static void start(void *arg);

static void finish_starting(void) {
    struct error err;
    if (self.plan->before_ready(self.plan, &err) < 0) {
        stop(&err);
        return;
    }
    self.phase = PHASE_RUNNING;
    watch_stop(&self.deadline);
    write_status();
    self.plan->on_ready(self.plan);
}

static void continue_starting(void) {
    bool more = false;
    EACH_CHILD (child) {
        if (child->stage <= self.stage && child->state != CHILD_RUNNING)
            return;
        more |= child->stage > self.stage;
    }
    struct error err;
    if (!more) {
        finish_starting();
    } else if (++self.stage > 0 && self.plan->before_stage(self.plan, &err) < 0) {
        stop(&err);
    } else {
        EACH_CHILD (child)
            if (child->stage == self.stage && self.phase == PHASE_STARTING)
                start(child);
    }
}

static void on_ready(struct child *child) {
    if (child->state != CHILD_STARTING || self.phase == PHASE_STOPPING)
        return;
    set_state(child, CHILD_RUNNING);
    if (self.phase == PHASE_STARTING)
        continue_starting();
}

static void probe(void *arg) {
    struct child *child = arg;
    if (child->is_ready(self.plan->stack, child->pid))
        on_ready(child);
}

static void restart_later(struct child *child, const char *why) {
    struct error err;
    cli_note("%s %s", child->name, why);
    if (++child->restarts >= START_DEATHS_MAX && self.phase == PHASE_STARTING) {
        error_set(&err, -EIO, "%s cannot start; see %s", child->name, log_of(child->name).text);
        stop(&err);
        return;
    }
    if (clock_monotonic_ms() - child->started_at > STABLE_MS)
        child->backoff_ms = 0;
    set_state(child, CHILD_RESTARTING);
    watch_after(&child->timer, child->backoff_ms, start, child);
    child->backoff_ms = MIN(MAX(child->backoff_ms * 2, BACKOFF_MIN_MS), BACKOFF_MAX_MS);
}

static void start(void *arg) {
    struct child *child = arg;
    struct error err;
    child->started_at = clock_monotonic_ms();
    pid_t pid = launch_start(&child->launch, log_of(child->name).text, &err);
    if (pid < 0) {
        restart_later(child, err.message);
        return;
    }
    child->pid = pid;
    set_state(child, CHILD_STARTING);
    if (child->is_ready)
        watch_every(&child->timer, PROBE_MS, probe, child);
}

static void on_start_overdue(void *ctx) {
    struct error err = {-ETIMEDOUT, ""};
    EACH_CHILD (child)
        if (child->state != CHILD_RUNNING && child->stage <= self.stage && !*err.message)
            error_set(&err, -ETIMEDOUT, "%s did not become ready; see %s", child->name,
                      log_of(child->name).text);
    stop(&err);
}

/* ---- What children do ---- */

static void on_notification(struct child *child, const char *text) {
    const char *progress = skip_prefix(text, "STATUS="), *trouble = skip_prefix(text, "ERROR=");
    struct error err;
    if (streq(text, "READY=1"))
        on_ready(child);
    else if (progress && self.phase == PHASE_STARTING)
        cli_note("%s", progress);
    else if (trouble && self.phase == PHASE_STARTING &&
             error_set(&err, -EIO, "%s: %s", child->name, trouble) < 0)
        stop(&err);
}

/* Anyone may write to the socket; the kernel says who did. */
static void read_notifications(void *ctx) {
    for (int i = 0; i < 64; i++) {
        char text[1024] = "";
        union {
            char space[CMSG_SPACE(sizeof(struct ucred))];
            struct cmsghdr header;
        } control = {0};
        struct msghdr message = {.msg_iov = &(struct iovec){text, sizeof text - 1},
                                 .msg_iovlen = 1,
                                 .msg_control = &control,
                                 .msg_controllen = sizeof control};
        if (recvmsg(self.notify_fd, &message, MSG_CMSG_CLOEXEC) < 0)
            return;
        struct ucred sender;
        memcpy(&sender, control.space + CMSG_LEN(0), sizeof sender);
        EACH_CHILD (child)
            if (child->pid && child->pid == sender.pid && control.header.cmsg_type == SCM_CREDENTIALS)
                on_notification(child, text);
    }
}

static void reap(void *ctx) {
    /* A child's last words come before its death. */
    read_notifications(NULL);
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        EACH_CHILD (child) {
            if (child->pid != pid)
                continue;
            child->pid = 0;
            char why[64];
            FORMAT(why, WIFSIGNALED(status) ? "was killed by signal %d" : "exited with status %d",
                   WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
            if (self.phase == PHASE_STOPPING)
                continue_stopping();
            else
                restart_later(child, why);
        }
    }
}

/* Writers keep their descriptors, and append; so the file is copied and emptied rather than renamed. */
static void rotate(const char *name) {
    struct path log = log_of(name), old = path_of("%s.1", log.text);
    struct stat status;
    if (stat(log.text, &status) < 0 || status.st_size < LOG_MAX)
        return;
    (void)unlink(old.text);
    (void)file_clone(log.text, old.text, 0600, &(struct error){0});
    (void)!truncate(log.text, 0);
}

static void rotate_logs(void *ctx) {
    rotate("up");
    EACH_CHILD (child)
        rotate(child->name);
}

int supervise(struct supervision *supervision, struct error *err) {
    self.plan = supervision;
    self.stage = -1;
    struct path socket = path_of("%s/run/notify.sock", supervision->stack->dir.text);
    if ((self.notify_fd = sock_listen(socket.text, SOCK_DGRAM, err)) < 0)
        return err->code;
    /* As subreaper it collects the VMMs of a berth-priv that has died, where init might not. */
    if (chmod(socket.text, 0666) < 0 ||
        setsockopt(self.notify_fd, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) < 0 ||
        prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        return error_errno(err, "cannot set up %s", socket.text);
    EACH_CHILD (child)
        if (!child->is_ready)
            strings_add(&child->launch.env, "NOTIFY_SOCKET=%s", socket.text);

    watch_fd(&self.notifications, self.notify_fd, EV_READ, read_notifications, NULL);
    watch_signal(&self.signals[0], SIGCHLD, reap, NULL);
    watch_signal(&self.signals[1], SIGTERM, on_stop_signal, NULL);
    watch_signal(&self.signals[2], SIGINT, on_stop_signal, NULL);
    watch_signal(&self.signals[3], SIGHUP, on_stop_signal, NULL);
    watch_after(&self.deadline, START_LIMIT_MS, on_start_overdue, NULL);
    watch_every(&self.log_check, LOG_CHECK_MS, rotate_logs, NULL);
    continue_starting();
    loop_run();
    *err = self.failure;
    return self.failure.code;
}
