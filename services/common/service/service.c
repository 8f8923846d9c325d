#include "service/service.h"

#include <getopt.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/log.h"
#include "base/loop.h"
#include "base/sock.h"
#include "host/filter.h"
#include "settings/settings.h"

static enum service_phase phase;

enum service_phase service_phase(void) {
    return phase;
}

void service_notify(const char *key, const char *value) {
    const char *path = getenv("NOTIFY_SOCKET");
    struct error ignored;
    AUTO_CLOSE int fd = path ? sock_connect(path, SOCK_DGRAM, &ignored) : -1;
    AUTO_FREE char *line = xasprintf("%s=%s", key, value);
    if (fd >= 0)
        (void)sock_send(fd, line, strlen(line), NULL);
}

void service_ready(void) {
    if (phase != SERVICE_STARTING)
        return;
    phase = SERVICE_READY;
    log_info("ready");
    service_notify("READY", "1");
}

void service_progress(const char *format, ...) {
    char text[1024];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    log_info("%s", text);
    service_notify("STATUS", text);
}

void service_trouble(const struct error *err) {
    log_error("%s", err->message);
    service_notify("ERROR", err->message);
}

void service_give_up(const struct error *err) {
    service_trouble(err);
    _exit(SERVICE_EXIT_CANNOT_RUN);
}

static int usage(const struct service *service, FILE *to) {
    (void)fprintf(to, "usage: berth-%s [--config FILE] [--set KEY=VALUE]...\n", service->name);
    for (const struct service_verb *verb = service->verbs; verb && verb->name; verb++)
        (void)fprintf(to, "       berth-%s %s %s\n", service->name, verb->name, verb->usage);
    return to == stdout ? 0 : 2;
}

/* getopt has named it. */
static int refuse_option(const struct service *service, const struct option *options, const char *word) {
    AUTO_FREE char *name = xmemdup(word + strspn(word, "-"), strcspn(word + strspn(word, "-"), "="));
    const struct option *nearest = options;
    for (; options->name; options++)
        nearest = text_distance(name, options->name) < text_distance(name, nearest->name) ? options : nearest;
    (void)fprintf(stderr, "the nearest is --%s\n", nearest->name);
    return usage(service, stderr);
}

static int run_verb(const struct service *service, int count, char **words) {
    for (const struct service_verb *verb = service->verbs; verb && verb->name; verb++) {
        struct error err;
        if (!streq(verb->name, words[0]) || count - 1 != verb->argument_count)
            continue;
        if (verb->run(words + 1, &err) < 0)
            service_give_up(&err);
        return 0;
    }
    return usage(service, stderr);
}

static int confine(const struct service *service, bool for_verb, struct error *err) {
    /* A verb keeps its capabilities, since the build runs one as root in a user's checkout. */
    if (!for_verb && (capabilities_drop(false, err) < 0 || (service->prepare && service->prepare(err) < 0)))
        return err->code;
    AUTO_FREE char *calls = xasprintf(
#ifdef __SANITIZE_ADDRESS__
        /* The leak checker stops the threads from a process of its own. */
        "clone getdents ptrace wait4 "
#endif
        "fcntl flock ioctl mknodat %s",
        service->calls ?: "");
    AUTO_BYTES struct bytes program = {0};
    return filter_compile(&(struct filter_extras){calls, {AF_UNIX, AF_INET, AF_INET6}}, &program, err)
               ?: filter_enter(program, err);
}

static void on_stop_signal(void *arg) {
    const struct service *service = arg;
    if (service->drain && TAKE_AS(phase, SERVICE_STOPPING) != SERVICE_STOPPING)
        service->drain(NULL);
    else
        loop_stop();
}

int service_main(const struct service *service, int argc, char **argv) {
    static const struct option OPTIONS[] = {{"config", required_argument, NULL, 'c'},
                                            {"set", required_argument, NULL, 's'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    AUTO(strings_done) struct strings overrides = {0};
    const char *file = NULL;
    for (int option; (option = getopt_long(argc, argv, "h", OPTIONS, NULL)) >= 0;) {
        if (option == 'c')
            file = optarg;
        else if (option == 's')
            strings_add(&overrides, "%s", optarg);
        else
            return option == 'h' ? usage(service, stdout) : refuse_option(service, OPTIONS, argv[optind - 1]);
    }

    struct error err;
    if (settings_load(file, &overrides, &err) < 0)
        service_give_up(&err);
    log_setup(service->name, setting_text("log.level"), streq(setting_text("log.format"), "json"));
    (void)signal(SIGPIPE, SIG_IGN);
    allocator_tune();
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        (void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    if (!service->privileged && confine(service, optind < argc, &err) < 0)
        service_give_up(&err);
    if (optind < argc)
        return run_verb(service, argc - optind, argv + optind);

    static struct watch terminate, interrupt;
    watch_signal(&terminate, SIGTERM, on_stop_signal, (void *)service);
    watch_signal(&interrupt, SIGINT, on_stop_signal, (void *)service);
    if (service->start(&err) < 0)
        service_give_up(&err);
    /* Every service is written to survive SIGKILL, so stopping has nothing to put away. */
    loop_run();
    log_info("stopping");
    return 0;
}
