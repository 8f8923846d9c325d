#include "nats.h"

#include <netinet/in.h>

#include "base/sock.h"
#include "nats_jwt.h"
#include "settings/settings.h"
#include "subjects.h"

#define DEFAULT_ORGANIZATION "org_default"
#define JETSTREAM_ACK "$JS.ACK.%s.%s.>"

/* Below the range that the kernel gives to outgoing connections, so a restart finds the port free. */
enum {
    PORT_FIRST = 14222,
    PORT_COUNT = 8000
};

int nats_find(char **path, struct error *err) {
    *path = program_find("nats-server");
    return *path ? 0 : error_set(err, -ENOENT, "nats-server is missing; install the package nats-server");
}

static struct nkey key_of(const struct stack *stack, enum nkey_kind kind, const char *name) {
    return nkey_from_seed(kind, stack_derive(stack, kind == NKEY_USER ? "bus user" : "bus", name));
}

/* What each user may publish and subscribe to. */
static void permissions(const char *user, struct strings *publish, struct strings *subscribe) {
    const char *node = setting_text("node.id");
    strings_add(subscribe, SUBJECT_INBOX, user, ">");
    if (streq(user, "edge")) {
        strings_add(publish, SUBJECT_COMMAND, "*");
        strings_add(publish, SUBJECT_RELAY, "*");
        strings_add(publish, SUBJECT_LIVENESS, "*");
        strings_add(publish, SUBJECT_EGRESS_FLUSH, "*");
        strings_add(publish, SUBJECT_MANAGE, "*");
        strings_add(publish, SUBJECT_NUDGE, "*");
        strings_add(subscribe, SUBJECT_NUDGE, "*");
        strings_add(publish, SUBJECT_ROOT);
        strings_add(subscribe, SUBJECT_REPLY, "*", "*");
        strings_add(subscribe, SUBJECT_EVENT, "*", "*");
    } else if (streq(user, "scheduler")) {
        strings_add_words(publish, "$JS.API.>");
        strings_add(publish, JETSTREAM_ACK, STREAM_COMMANDS, "*");
        strings_add(publish, JETSTREAM_ACK, STREAM_REPORTS, "*");
        strings_add(publish, SUBJECT_ASSIGN, "*");
        strings_add(publish, SUBJECT_EVENT, "*", "*");
        strings_add(publish, SUBJECT_REPLY, "*", "*");
        strings_add(publish, SUBJECT_INBOX, "node", ">");
        strings_add_words(subscribe, SUBJECT_DELIVER_COMMANDS " " SUBJECT_DELIVER_REPORTS);
        strings_add(subscribe, SUBJECT_HEARTBEAT, "*");
        strings_add(publish, SUBJECT_COLLECT);
        strings_add(subscribe, SUBJECT_EGRESS, "*");
        strings_add(publish, SUBJECT_INBOX, "gateway", ">");
    } else if (streq(user, "credential")) {
        strings_add(publish, SUBJECT_INBOX, "node", ">");
        strings_add(publish, SUBJECT_INBOX, "volume", ">");
        strings_add(publish, SUBJECT_INBOX, "gateway", ">");
        strings_add(subscribe, SUBJECT_UNWRAP, "*");
        strings_add(subscribe, SUBJECT_CERTIFY, "*");
        strings_add(subscribe, SUBJECT_ROOT);
        strings_add(subscribe, SUBJECT_MANAGE, "*");
        strings_add(subscribe, SUBJECT_BINDINGS, "*");
        strings_add(subscribe, SUBJECT_LEASE, "*");
        strings_add(publish, SUBJECT_STALE, "*");
        strings_add(publish, SUBJECT_INBOX, "edge", ">");
    } else if (streq(user, "gateway")) {
        strings_add(publish, SUBJECT_CERTIFY, node);
        strings_add(publish, SUBJECT_BINDINGS, node);
        strings_add(publish, SUBJECT_LEASE, node);
        strings_add(publish, SUBJECT_INBOX, "credential", ">");
        strings_add(subscribe, SUBJECT_STALE, node);
        strings_add(publish, SUBJECT_EGRESS, node);
        strings_add(publish, SUBJECT_INBOX, "edge", ">");
        strings_add(subscribe, SUBJECT_EGRESS_FLUSH, node);
    } else if (streq(user, "node")) {
        strings_add(publish, JETSTREAM_ACK, STREAM_ASSIGNMENTS, node);
        strings_add(publish, SUBJECT_REPORT, node);
        strings_add(publish, SUBJECT_HEARTBEAT, node);
        strings_add(publish, SUBJECT_VOLUME, node);
        strings_add(publish, SUBJECT_ROOT);
        strings_add(publish, SUBJECT_UNWRAP, node);
        strings_add(publish, SUBJECT_INBOX, "edge", ">");
        strings_add(subscribe, SUBJECT_LIVENESS, node);
        strings_add(subscribe, SUBJECT_DELIVER_NODE, node);
        strings_add(subscribe, SUBJECT_RELAY, node);
    } else if (streq(user, "volume")) {
        strings_add(publish, SUBJECT_INBOX, "node", ">");
        strings_add(publish, SUBJECT_INBOX, "scheduler", ">");
        strings_add(publish, SUBJECT_UNWRAP, node);
        strings_add(subscribe, SUBJECT_VOLUME, node);
        strings_add(subscribe, SUBJECT_COLLECT);
    } else {
        strings_add(publish, SUBJECT_COMMAND, user);
        strings_add(subscribe, SUBJECT_REPLY, user, "*");
        strings_add(subscribe, SUBJECT_EVENT, user, "*");
    }
}

static json_t *allow(const struct strings *subjects) {
    json_t *list = json_array();
    for (size_t i = 0; i < subjects->count; i++)
        (void)json_array_append_new(list, json_text(subjects->items[i]));
    return json_pack("{so}", "allow", list);
}

static int write_creds(const struct stack *stack, const char *name, const char *path, uid_t reader,
                       struct error *err) {
    AUTO(strings_done) struct strings publish = {0};
    AUTO(strings_done) struct strings subscribe = {0};
    permissions(name, &publish, &subscribe);
    struct nkey account = key_of(stack, NKEY_ACCOUNT, "account"), user = key_of(stack, NKEY_USER, name);
    AUTO_FREE char *jwt = nats_jwt(&account, &user, name,
                                   json_pack("{so so si si si}", "pub", allow(&publish), "sub",
                                             allow(&subscribe), "subs", -1, "data", -1, "payload", -1));
    AUTO_FREE char *creds = nats_creds(jwt, &user);
    return stack_own_file(path, creds, reader, err);
}

int nats_grant(struct launch *launch, const char *service, struct error *err) {
    struct path file = path_of("%s/run/%s.creds", launch->stack->dir.text, service);
    launch_add_setting(launch, "bus.url", NATS_URL(launch->stack));
    launch_add_setting(launch, "bus.creds", file.text);
    return write_creds(launch->stack, service, file.text, launch->uid, err);
}

int nats_grant_client(const struct stack *stack, uid_t reader, struct path *file, struct error *err) {
    *file = path_of("%s/run/client-%u.creds", stack->dir.text, reader);
    return write_creds(stack, DEFAULT_ORGANIZATION, file->text, reader, err);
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

static char *configuration(const struct stack *stack) {
    struct nkey operator_key = key_of(stack, NKEY_OPERATOR, "operator"),
                system = key_of(stack, NKEY_ACCOUNT, "system"),
                account = key_of(stack, NKEY_ACCOUNT, "account");
    /* A limit that is left out is zero. */
    json_t *limits = json_object();
    static const char *const UNLIMITED[] = {"subs",         "data",    "payload", "conn",
                                            "disk_storage", "streams", "consumer"};
    for (size_t i = 0; i < COUNT(UNLIMITED); i++)
        (void)json_object_set_new(limits, UNLIMITED[i], json_integer(-1));
    AUTO_FREE char *operator_jwt = nats_jwt(&operator_key, &operator_key, "berth", json_object());
    AUTO_FREE char *system_jwt = nats_jwt(&operator_key, &system, "system", json_object());
    AUTO_FREE char *account_jwt =
        nats_jwt(&operator_key, &account, "berth", json_pack("{so}", "limits", limits));
    return xasprintf("listen: \"127.0.0.1:%jd\"\n"
                     "jetstream { max_memory_store: 0 }\n"
                     "operator: \"%s\"\nsystem_account: \"%s\"\n"
                     "resolver: MEMORY\nresolver_preload { %s: \"%s\", %s: \"%s\" }\n",
                     (intmax_t)stack->nats_port, operator_jwt, system.public_text, system.public_text,
                     system_jwt, account.public_text, account_jwt);
}

int nats_prepare(struct stack *stack, struct launch *server, struct error *err) {
    AUTO_FREE char *program = NULL;
    *server = (struct launch){.stack = stack, .uid = stack_uid(stack, USER_NATS)};
    if (nats_find(&program, err) < 0 || choose_port(stack, err) < 0 ||
        stack_own_directory(IN_STACK(stack, "nats"), server->uid, 0700, err) < 0)
        return err->code;
    strings_add(&server->argv, "%s", program);
    strings_add_words(&server->argv, "--config nats.conf --store_dir");
    strings_add(&server->argv, "%s", IN_STACK(stack, "nats"));
    /* Bulk streams make it collect garbage all the time, on every core that it may use: the guests' cores. */
    strings_add(&server->env, "GOMAXPROCS=%ld", (sysconf(_SC_NPROCESSORS_ONLN) + 3) / 4);
    strings_add(&server->env, "GOGC=150");
    AUTO_FREE char *text = configuration(stack);
    return stack_own_file(IN_STACK(stack, "run/nats.conf"), text, server->uid, err);
}

bool nats_is_ready(const struct stack *stack, pid_t pid) {
    /* On loopback the answer is immediate. The server listens only once JetStream is up. */
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in address = {AF_INET, htons(stack->nats_port), {htonl(INADDR_LOOPBACK)}};
    (void)setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){.tv_usec = 100000},
                     sizeof(struct timeval));
    return connect(fd, (struct sockaddr *)&address, sizeof address) == 0;
}
