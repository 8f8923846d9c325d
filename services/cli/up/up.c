/* berth up. */
#include <signal.h>
#include <sys/wait.h>

#include "base/sock.h"
#include "checks.h"
#include "commands.h"
#include "model/spec.h"
#include "remembered.h"
#include "service/service.h"
#include "services.h"
#include "settings/settings.h"
#include "storage.h"

enum {
    JOIN_LIMIT_MS = 330000,
    JOIN_STEP_MS = 50
};

/* For a detached supervisor: one byte on it tells the waiting `berth up` that the stack is ready. */
static int ready_fd = -1;
static pid_t detached;
static struct start_options options;

/* Tries the address, so that a taken port is refused before anything starts, and port 0 becomes a real one.
 */
static int claim_address(char *url, size_t size, struct error *err) {
    const char *address = setting_text("edge.listen");
    AUTO_CLOSE int fd = sock_listen_tcp(address, err);
    if (fd < 0)
        return error_set(err, fd, "%s; choose another address with --listen", err->message);
    AUTO_FREE char *host = xmemdup(address, strrchr(address, ':') - address);
    text_format(url, size, "%s://%s:%d", *setting_text("edge.tls_cert") ? "https" : "http",
                streq(host, "0.0.0.0") || streq(host, "[::]") ? "127.0.0.1" : host, sock_port(fd));
    return settings_set("edge.listen", PATH("%s:%d", host, sock_port(fd)), err);
}

static int adopt_preset_key(struct stack *stack, struct error *err) {
    if (!setting_given("edge.bootstrap_key"))
        return 0;
    const char *key = setting_text("edge.bootstrap_key");
    if (*key && api_key_check(key, err) < 0)
        return error_wrap(err, "edge.bootstrap_key");
    if (*key)
        stack->api_key = id_from(key);
    /* Only the edge is to see it. */
    setting_unset("edge.bootstrap_key");
    return stack_save(stack, err);
}

/* The cluster's bus stands in the place of the API's address. */
static int take_grant(struct stack *stack, const char *given, char *url, size_t size, struct error *err) {
    AUTO_FREE char *folder = realpath(given, NULL);
    AUTO_FREE char *line = folder ? file_read_line(PATH("%s/" GRANT_ID_FILE, folder)) : NULL;
    const char *id = line ? text_trim(line) : "";
    if (!node_id_valid(id))
        return error_set(err, -EINVAL,
                         "--join needs the directory that `berth cluster node NAME` has made, and %s is none",
                         given);
    if (setting_given("node.id") && !streq(id, setting_text("node.id")))
        return error_set(err, -EINVAL, "%s is for the node %s; remove the setting node.id", given, id);
    if (!setting_given("bus.url") || !skip_prefix(setting_text("volume.store"), "s3://"))
        return error_set(err, -EINVAL,
                         "--join needs the cluster's bus.url, and its volume.store as s3://BUCKET/PREFIX");
    stack->grant = path_of("%s", folder);
    stack->joined = true;
    text_format(url, size, "%s", setting_text("bus.url"));
    return settings_set("node.id", id, err);
}

static int check_kind(const struct stack *stack, struct error *err) {
    if (stack->joined == !!*stack->grant.text)
        return 0;
    return error_set(err, -EINVAL,
                     stack->joined ? "%s is a node of a cluster; give --join"
                                   : "%s is a whole stack; to join a cluster, name another with --dir",
                     stack->dir.text);
}

static int before_stage(const struct supervision *supervision, struct error *err) {
    cli_note("Starting the services");
    return services_set_up_stores(supervision->stack, err);
}

static int before_ready(const struct supervision *supervision, struct error *err) {
    return start_options_save(&options, supervision->stack, err);
}

static void on_ready(const struct supervision *supervision) {
    cli_note("Berth is ready at %s%s", supervision->url, ready_fd < 0 ? "; Ctrl-C stops it" : "");
    service_notify("READY", "1");
    if (ready_fd < 0)
        return;
    /* Whoever reads the output of `berth up` is waiting for its end. */
    AUTO_CLOSE int log =
        open(IN_STACK(supervision->stack, "log/up.log"), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    AUTO_CLOSE int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    (void)dup2(nothing, STDIN_FILENO);
    (void)dup2(log, STDOUT_FILENO);
    (void)dup2(log, STDERR_FILENO);
    (void)write_all(ready_fd, "", 1);
    close_at(&ready_fd);
}

static int run_children(struct stack *stack, const char *url, struct error *err) {
    static struct child children[SERVICE_COUNT];
    size_t count;
    cli_note("Starting %s in %s", stack->joined ? "a node" : "PostgreSQL and NATS", stack->dir.text);
    if (storage_open(stack, err) < 0 || services_describe(stack, children, &count, err) < 0)
        return err->code;
    struct supervision supervision = {.stack = stack,
                                      .url = url,
                                      .children = children,
                                      .child_count = count,
                                      .before_stage = before_stage,
                                      .before_ready = before_ready,
                                      .on_ready = on_ready};
    return supervise(&supervision, err);
}

static int supervise_stack(struct stack *stack, const char *url, struct error *err) {
    umask(022);
    struct path grant = stack->grant;
    if (stack_make_directory(stack, err) < 0 || stack_locate(stack, PATH("%s", stack->dir.text), err) < 0)
        return err->code;
    stack->grant = grant;
    if (stack_lock(stack, err) < 0 || stack_load_or_create(stack, err) < 0 || check_kind(stack, err) < 0 ||
        adopt_preset_key(stack, err) < 0 || dir_make(IN_STACK(stack, "run"), 0755, err) < 0 ||
        services_configure(stack, err) < 0 || dir_make(IN_STACK(stack, "log"), 0700, err) < 0 ||
        chdir("/") < 0)
        return err->code;
    int r = run_children(stack, url, err);

    struct error cleanup;
    size_t live = storage_live_sandboxes(stack);
    if (live > 0)
        cli_note(
            "%zu sandboxes are still running; `berth up` serves them again, and `berth down --purge` ends them",
            live);
    else if (services_put_away(stack, &cleanup) < 0)
        cli_note("%s", cleanup.message);
    return r;
}

static void pass_signal_on(int number) {
    (void)kill(detached, SIGTERM);
}

static int detach(struct stack *stack, const char *url, struct error *err) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0 || (detached = fork()) < 0)
        return error_errno(err, "cannot start the supervisor");
    if (detached == 0) {
        /* It lives on, and must not hold open whatever else its caller had. */
        ready_fd = dup3(ends[1], STDERR_FILENO + 1, O_CLOEXEC);
        (void)close_range(ready_fd + 1, ~0U, 0);
        (void)setsid();
        return supervise_stack(stack, url, err);
    }
    close_at(&ends[1]);
    AUTO_CLOSE int reader = ends[0];
    (void)signal(SIGINT, pass_signal_on);
    (void)signal(SIGTERM, pass_signal_on);
    if (read(reader, &(char){0}, 1) == 1)
        return 0;
    /* It has said why itself. */
    (void)waitpid(detached, NULL, 0);
    return EXIT_FAILURE;
}

/* Sets *ready to the status of a supervisor that has the stack ready; leaves it once there is none. */
static int await_other_supervisor(const struct stack *stack, json_t **ready, struct error *err) {
    for (int waited = 0; stack_holder(stack); waited += JOIN_STEP_MS) {
        AUTO_JSON json_t *status = stack_status(stack);
        if (streq(json_member_text(status, "state"), "running")) {
            *ready = TAKE(status);
            return 0;
        }
        if (waited > JOIN_LIMIT_MS)
            return error_set(err, -ETIMEDOUT, "process %d holds %s, and has not made it ready",
                             stack_holder(stack), stack->dir.text);
        (void)usleep(JOIN_STEP_MS * 1000);
    }
    return 0;
}

static int leave_running(struct stack *stack, const char *url, struct error *err) {
    if (stack_load(stack, err) < 0)
        return err->code;
    if (start_options_differ(&options, stack))
        return error_set(err, -EBUSY,
                         "Berth is already running at %s, and was not started with these options; to change "
                         "them, run `berth down` first",
                         url);
    cli_note("Berth is already running at %s; to change its settings, stop it first", url);
    return 0;
}

static int up(const struct arguments *arguments, struct error *err) {
    static struct stack stack;
    char url[320];
    AUTO_JSON json_t *running = NULL;
    if (check_root(err) < 0 || stack_locate(&stack, option(arguments, "dir"), err) < 0 ||
        await_other_supervisor(&stack, &running, err) < 0 ||
        start_options_read(&stack, arguments, &options, err) < 0)
        return err->code;
    if (running)
        return leave_running(&stack, json_member_text(running, "url"), err);
    if (start_options_apply(&options, err) < 0 || start_options_check_tls(&options, err) < 0)
        return err->code;
    const char *grant = json_string_value(json_object_get(options.merged, "join"));
    if ((grant && take_grant(&stack, grant, url, sizeof url, err) < 0) || checks_require(&stack, err) < 0 ||
        (!grant && claim_address(url, sizeof url, err) < 0))
        return err->code;
    return (option(arguments, "detach") ? detach : supervise_stack)(&stack, url, err);
}

const struct command command_up = {
    .name = "up",
    .usage = "[OPTION]...",
    .summary = "Run all of Berth on this machine, and remember these options",
    .options = {OPTION_DIR,
                {"listen", 0, "HOST:PORT", "Where the API listens (127.0.0.1:7780)"},
                {"detach", 'd', NULL, "Return when it is ready, and leave it running"},
                {"join", 0, "DIR", "Run only a node of a cluster, with what `berth cluster node` has made"},
                OPTIONS_OF_SETTINGS},
    .run = up,
};
