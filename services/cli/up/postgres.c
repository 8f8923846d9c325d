#include "postgres.h"

#include <poll.h>
#include <pwd.h>
#include <signal.h>
#include <sys/pidfd.h>

#include "settings/settings.h"

#define VERSIONS "/usr/lib/postgresql"
/* From the working directory, since a socket's address holds only 107 bytes. */
#define SOCKET_FOLDER "/proc/self/cwd/postgres"

enum {
    VERSION_MIN = 15,
    SPARE_CONNECTIONS = 8,
    EXIT_WAIT_MS = 30000
};

static const char *const ROLES[] = {"owner", "scheduler", "edge", "credential"};

int postgres_find(const struct stack *stack, struct path *bin, struct error *err) {
    AUTO_FREE char *made_by = file_read_line(IN_STACK(stack, "postgres/PG_VERSION"));
    int64_t newest = 0, version;
    AUTO_DIR DIR *dir = opendir(VERSIONS);
    DIR_FOREACH (entry, dir)
        if (text_to_int(entry->d_name, VERSION_MIN, 999, &version) &&
            (!made_by || streq(made_by, entry->d_name)) &&
            access(PATH(VERSIONS "/%s/bin/postgres", entry->d_name), X_OK) == 0)
            newest = MAX(newest, version);
    if (newest == 0 || !getpwnam("postgres"))
        return error_set(err, -ENOENT, "PostgreSQL %s is missing; install the package postgresql%s%s",
                         made_by ?: "15 or later", made_by ? "-" : "", made_by ?: "");
    *bin = path_of(VERSIONS "/%jd/bin", (intmax_t)newest);
    return 0;
}

static int postgres_program(const struct stack *stack, const char *name, struct launch *launch,
                            struct error *err) {
    struct path bin;
    if (postgres_find(stack, &bin, err) < 0)
        return err->code;
    const struct passwd *account = getpwnam("postgres");
    *launch = (struct launch){
        .stack = stack, .uid = account->pw_uid, .gid = account->pw_gid, .orphan_signal = SIGINT};
    strings_add(&launch->argv, "%s/%s", bin.text, name);
    strings_add(&launch->env, "LC_ALL=C");
    return 0;
}

static int make_cluster(const struct stack *stack, struct error *err) {
    struct path draft = path_of("%s/postgres.draft", stack->dir.text);
    AUTO(launch_done) struct launch initdb = {0};
    if (postgres_program(stack, "initdb", &initdb, err) < 0 || tree_remove(draft.text, err) < 0 ||
        stack_own_directory(draft.text, initdb.uid, 0700, err) < 0)
        return err->code;
    strings_add_words(&initdb.argv, "--encoding=UTF8 --locale=C --no-sync --no-instructions");
    strings_add(&initdb.argv, "%s", draft.text);
    if (launch_run(&initdb, err) < 0 ||
        stack_own_file(PATH("%s/pg_hba.conf", draft.text),
                       "local all postgres peer\nlocal berth all scram-sha-256\n", initdb.uid, err) < 0)
        return err->code;
    /* One flush of the file system is much quicker than initdb's thousand. */
    AUTO_CLOSE int fd = open(draft.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (syncfs(fd) < 0 || rename(draft.text, IN_STACK(stack, "postgres")) < 0)
        return error_errno(err, "cannot finish the database");
    return file_sync(IN_STACK(stack, "postgres"), err);
}

void postgres_await_exit(const struct stack *stack) {
    AUTO_FREE char *line = file_read_line(IN_STACK(stack, "postgres/postmaster.pid"));
    pid_t pid = line ? (pid_t)strtol(line, NULL, 10) : 0;
    AUTO_CLOSE int pidfd = pid > 0 ? pidfd_open(pid, 0) : -1;
    /* The number may have gone to another process. */
    struct stat data, cwd;
    if (pidfd >= 0 && stat(IN_STACK(stack, "postgres"), &data) == 0 &&
        stat(PATH("/proc/%d/cwd", pid), &cwd) == 0 && cwd.st_ino == data.st_ino && cwd.st_dev == data.st_dev)
        (void)poll(&(struct pollfd){.fd = pidfd, .events = POLLIN}, 1, EXIT_WAIT_MS);
}

int postgres_prepare(const struct stack *stack, struct launch *server, struct error *err) {
    postgres_await_exit(stack);
    if (postgres_program(stack, "postgres", server, err) < 0 ||
        stack_own_directory(IN_STACK(stack, "run/postgres"), server->uid, 0755, err) < 0 ||
        (access(IN_STACK(stack, "postgres"), F_OK) < 0 && make_cluster(stack, err) < 0))
        return err->code;
    strings_add(&server->argv, "-D%s", IN_STACK(stack, "postgres"));
    /* Those of the three services that use it, and a few for one-off jobs. Each slot costs memory, used or
     * not. */
    strings_add(&server->argv, "--max_connections=%jd",
                (intmax_t)(3 * setting_int("database.connections") + SPARE_CONNECTIONS));
    /* Its files, and so a crash's leftovers, stay in the stack's directory rather than in /dev/shm. */
    strings_add_words(
        &server->argv,
        "--listen_addresses= --port=5432 --unix_socket_directories=../run/postgres "
        "--dynamic_shared_memory_type=mmap --shared_buffers=32MB --jit=off --log_timezone=UTC "
        "--max_wal_size=256MB --log_checkpoints=off --max_wal_senders=0 --max_worker_processes=0 "
        "--max_parallel_workers=0 --max_logical_replication_workers=0");
    return 0;
}

bool postgres_is_ready(const struct stack *stack, pid_t pid) {
    /* As pg_ctl does it: the file begins with the pid, and has a line with the state. */
    AUTO_BYTES struct bytes content = {0};
    return file_read(IN_STACK(stack, "postgres/postmaster.pid"), 8 * KIB, &content, &(struct error){0}) ==
               0 &&
           strtol((const char *)content.data, NULL, 10) == pid &&
           strstr((const char *)content.data, "\nready");
}

void postgres_grant(struct launch *launch, const char *service) {
    launch_add_setting(launch, "database.url",
                       PATH("host=" SOCKET_FOLDER " dbname=berth user=berth_%s password=%s", service,
                            sha256_to_hex(stack_derive(launch->stack, "database", service)).text));
}

static int make_roles(const struct stack *stack, struct error *err) {
    AUTO_FREE char *script = xstrdup("");
    for (size_t i = 0; i < COUNT(ROLES); i++) {
        AUTO_FREE char *before = script;
        script = xasprintf(
            "%sSELECT 'CREATE ROLE berth_%s LOGIN PASSWORD ''%s''' WHERE to_regrole('berth_%s') IS NULL \\gexec\n",
            before, ROLES[i], sha256_to_hex(stack_derive(stack, "database", ROLES[i])).text, ROLES[i]);
    }
    AUTO_FREE char *whole =
        xasprintf("%sSELECT 'CREATE DATABASE berth OWNER berth_owner'"
                  " WHERE NOT EXISTS (SELECT FROM pg_database WHERE datname = 'berth') \\gexec\n",
                  script);
    AUTO(launch_done) struct launch psql = {0};
    if (postgres_program(stack, "psql", &psql, err) < 0)
        return err->code;
    strings_add_words(&psql.argv,
                      "--no-psqlrc --quiet --set=ON_ERROR_STOP=1 --host=" SOCKET_FOLDER " postgres");
    psql.input = whole;
    return launch_run(&psql, err);
}

int postgres_set_up(const struct stack *stack, struct error *err) {
    AUTO(launch_done) struct launch migrate = {.stack = stack};
    launch_berth_program(&migrate, "scheduler");
    strings_add(&migrate.argv, "migrate");
    postgres_grant(&migrate, "owner");
    return make_roles(stack, err) ?: launch_run(&migrate, err);
}
