/* berth down. */
#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/shm.h>

#include "checks.h"
#include "commands.h"
#include "postgres.h"
#include "services.h"
#include "storage.h"

enum {
    /* Beyond what the supervisor gives an edge to drain. */
    SUPERVISOR_WAIT_MS = 120000
};

static int refuse_if_live(const struct stack *stack, struct error *err) {
    size_t live = storage_live_sandboxes(stack);
    if (live == 0)
        return 0;
    if (stack->joined)
        return error_set(
            err, -EBUSY,
            "this node still has %zu of the cluster's sandboxes; move them with `berth node drain` first",
            live);
    return error_set(
        err, -EBUSY,
        "%zu %s still on this machine, and the services that would suspend %s are not running; start them "
        "with `berth up` and try again, or use --purge to remove everything",
        live, live == 1 ? "sandbox is" : "sandboxes are", live == 1 ? "it" : "them");
}

static int suspend_all(const struct stack *stack, struct error *err) {
    AUTO_JSON json_t *status = stack_status(stack);
    size_t live = storage_live_sandboxes(stack);
    if (stack->joined || !streq(json_member_text(status, "state"), "running"))
        return refuse_if_live(stack, err);
    if (live)
        cli_note("Suspending %zu %s", live, live == 1 ? "sandbox" : "sandboxes");
    if (services_vacate(stack, err) < 0 && storage_has_disks(stack))
        return error_wrap(err, "Berth keeps running");
    return 0;
}

static bool await_exit(int pidfd, int ms) {
    return poll(&(struct pollfd){.fd = pidfd, .events = POLLIN}, 1, ms) > 0;
}

static int stop_supervisor(const struct stack *stack, struct error *err) {
    AUTO_JSON json_t *status = stack_status(stack);
    int wait_ms = (int)MIN(SUPERVISOR_WAIT_MS + json_member_int(status, "stop_limit_ms"), INT32_MAX);
    pid_t pid = stack_holder(stack);
    AUTO_CLOSE int pidfd = pid > 0 ? pidfd_open(pid, 0) : -1;
    /* Asked again, because the number could have gone to another process before it was opened. */
    if (pidfd >= 0 && stack_holder(stack) == pid && pidfd_send_signal(pidfd, SIGTERM, NULL, 0) == 0 &&
        !await_exit(pidfd, wait_ms))
        return error_set(err, -ETIMEDOUT, "the supervisor, process %d, does not stop", pid);
    return stack_lock(stack, err);
}

/* After a supervisor was killed its PostgreSQL is still stopping, or was killed too and left its shared
 * memory. */
static void settle_postgres(const struct stack *stack) {
    AUTO_BYTES struct bytes content = {0};
    postgres_await_exit(stack);
    if (file_read(IN_STACK(stack, "postgres/postmaster.pid"), 8 * KIB, &content, &(struct error){0}) < 0)
        return;
    char *lines[7], *rest = (char *)content.data;
    for (size_t i = 0; i < COUNT(lines); i++)
        lines[i] = strsep(&rest, "\n") ?: "";
    pid_t pid = (pid_t)strtol(lines[0], NULL, 10);
    int segment = shmget((key_t)strtoul(lines[6], NULL, 10), 0, 0);
    struct shmid_ds status;
    if (segment >= 0 && shmctl(segment, IPC_STAT, &status) == 0 && status.shm_cpid == pid)
        (void)shmctl(segment, IPC_RMID, NULL);
}

/* stack.json goes last, so that a purge that fails halfway can be run again. */
static int remove_everything(const struct stack *stack, struct error *err) {
    AUTO_DIR DIR *dir = opendir(stack->dir.text);
    DIR_FOREACH (entry, dir)
        if (!streq(entry->d_name, "stack.json") && !streq(entry->d_name, "lost+found") &&
            tree_remove(IN_STACK(stack, "%s", entry->d_name), err) < 0)
            return err->code;
    if (tree_remove(IN_STACK(stack, "stack.json"), err) < 0)
        return err->code;
    /* It stays if it is a mount point. */
    (void)rmdir(stack->dir.text);
    return 0;
}

static int down(const struct arguments *arguments, struct error *err) {
    bool purge = option(arguments, "purge");
    struct stack stack;
    if (check_root(err) < 0 || stack_locate(&stack, option(arguments, "dir"), err) < 0)
        return err->code;
    int r = stack_load(&stack, err);
    if (r == -ENOENT)
        cli_note("there is no stack in %s", stack.dir.text);
    if (r < 0)
        return r == -ENOENT ? 0 : r;

    /* Looked at again once the services have stopped, since only then can no VM start. */
    if ((!purge && suspend_all(&stack, err) < 0) || stop_supervisor(&stack, err) < 0 ||
        (!purge && refuse_if_live(&stack, err) < 0))
        return err->code;
    settle_postgres(&stack);
    if (services_put_away(&stack, err) < 0 || (purge && remove_everything(&stack, err) < 0))
        return err->code;
    cli_note(purge ? "Berth has stopped, and %s is removed" : "Berth has stopped; its data stays in %s",
             stack.dir.text);
    return 0;
}

const struct command command_down = {
    .name = "down",
    .usage = "[--dir DIR] [--purge]",
    .summary = "Suspend every sandbox, and stop Berth on this machine",
    .options = {OPTION_DIR, {"purge", 0, NULL, "End every sandbox instead, and remove all data"}},
    .run = down,
};
