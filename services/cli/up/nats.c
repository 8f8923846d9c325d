#include "nats.h"

#include <netinet/in.h>

#include "base/sock.h"
#include "bus_users.h"
#include "model/spec.h"
#include "settings/settings.h"

/* Below the range that the kernel gives to outgoing connections, so a restart finds the port free. */
enum {
    PORT_FIRST = 14222,
    PORT_COUNT = 8000
};

int nats_find(char **path, struct error *err) {
    *path = program_find("nats-server");
    return *path ? 0 : error_set(err, -ENOENT, "nats-server is missing; install the package nats-server");
}

static int write_creds(const struct stack *stack, struct bus_user user, const char *path, uid_t reader,
                       struct error *err) {
    AUTO_FREE char *creds = bus_user_creds(stack, user, 0);
    return stack_own_file(path, creds, reader, err);
}

int nats_grant(struct launch *launch, const char *service, bool is_on_node, struct error *err) {
    const struct stack *stack = launch->stack;
    struct path file = path_of("%s/run/%s.creds", stack->dir.text, service);
    launch_add_setting(launch, "bus.creds", file.text);
    if (!stack->joined) {
        launch_add_setting(launch, "bus.url", NATS_URL(stack));
        return write_creds(stack, (struct bus_user){service, is_on_node ? setting_text("node.id") : NULL},
                           file.text, launch->uid, err);
    }
    AUTO(bytes_wipe) struct bytes creds = {0};
    return file_read(PATH("%s/%s.creds", stack->grant.text, service), 64 * KIB, &creds, err)
               ?: stack_own_file(file.text, (const char *)creds.data, launch->uid, err);
}

int nats_grant_client(const struct stack *stack, uid_t reader, struct path *file, struct error *err) {
    *file = path_of("%s/run/client-%u.creds", stack->dir.text, reader);
    return write_creds(stack, (struct bus_user){DEFAULT_ORGANIZATION, "default"}, file->text, reader, err);
}

static int choose_port(struct stack *stack, struct error *err) {
    uint16_t random;
    random_fill(&random, sizeof random);
    for (int attempt = 0; attempt < 100; attempt++) {
        int64_t port = attempt == 0 && stack->nats_port ? stack->nats_port
                                                        : PORT_FIRST + (random + attempt) % PORT_COUNT;
        AUTO_CLOSE int fd = sock_listen_tcp(PATH("127.0.0.1:%jd", (intmax_t)port), err);
        if (fd >= 0)
            return TAKE_AS(stack->nats_port, port) == port ? 0 : stack_save(stack, err);
    }
    return error_wrap(err, "no port for the bus");
}

int nats_configure(const struct stack *stack, struct error *err) {
    AUTO_FREE char *authorization = NULL;
    if (bus_authorization(stack, &authorization, err) < 0)
        return err->code;
    /* With the directory on its command line, it would refuse to reload this. */
    AUTO_FREE char *text =
        xasprintf("listen: \"127.0.0.1:%jd\"\njetstream { store_dir: \"../nats\", max_memory_store: 0 }\n%s",
                  (intmax_t)stack->nats_port, authorization);
    return stack_own_file(IN_STACK(stack, "run/nats.conf"), text, stack_uid(stack, USER_NATS), err);
}

int nats_prepare(struct stack *stack, struct launch *server, struct error *err) {
    AUTO_FREE char *program = NULL;
    *server = (struct launch){.stack = stack, .uid = stack_uid(stack, USER_NATS)};
    if (nats_find(&program, err) < 0 || choose_port(stack, err) < 0 ||
        stack_own_directory(IN_STACK(stack, "nats"), server->uid, 0700, err) < 0)
        return err->code;
    strings_add(&server->argv, "%s", program);
    strings_add_words(&server->argv, "--config nats.conf");
    /* Bulk streams make it collect garbage all the time, on every core that it may use: the guests' cores. */
    strings_add(&server->env, "GOMAXPROCS=%ld", (sysconf(_SC_NPROCESSORS_ONLN) + 3) / 4);
    strings_add_words(&server->env, "GOGC=150 TZ=UTC");
    return nats_configure(stack, err);
}

bool nats_is_ready(const struct stack *stack, pid_t pid) {
    /* On loopback the answer is immediate. The server listens only once JetStream is up. */
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in address = {AF_INET, htons(stack->nats_port), {htonl(INADDR_LOOPBACK)}};
    (void)setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){.tv_usec = 100000},
                     sizeof(struct timeval));
    return connect(fd, (struct sockaddr *)&address, sizeof address) == 0;
}
