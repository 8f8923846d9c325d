#include "worker.h"

#include <malloc.h>
#include <netinet/in.h>
#include <sys/resource.h>

#include <linux/netfilter_ipv4.h>

#include "base/clock.h"
#include "base/fs.h"
#include "host/filter.h"
#include "leases.h"
#include "lookups.h"
#include "network/link.h"
#include "opening.h"
#include "settings/settings.h"
#include "tls.h"
#include "json/json.h"

enum {
    TIDY_MS = 1000,
    RETIRE_AFTER_MS = 300000,
    SPARE_FILES = ASKS_MAX + 32
};

static struct bytes filter;

static struct {
    int listener, datagrams;
    struct watch accepting, receiving, tidying;
    int64_t used_at;
} worker;

int worker_prepare(struct error *err) {
    static const struct filter_extras BARE = {
        "accept4 brk clock_gettime close epoll_ctl epoll_pwait epoll_pwait2 epoll_wait exit_group futex getpid "
        "getrandom getsockopt gettid gettimeofday madvise mmap mremap munmap read readv recvfrom recvmsg "
        "restart_syscall rt_sigprocmask rt_sigreturn setsockopt shutdown sigaltstack time write writev",
        .bare = true};
    return tls_prepare(err) ?: filter_compile(&BARE, &filter, err);
}

static void tidy(void *unused) {
    int64_t now = clock_monotonic_ms();
    bool busy = connections_count() || lookups_count();
    worker.used_at = busy ? now : worker.used_at;
    if (now - worker.used_at >= RETIRE_AFTER_MS)
        worker_retire();
    (void)malloc_trim(0);
    watch_after(&worker.tidying, busy ? 5 * TIDY_MS : RETIRE_AFTER_MS, tidy, NULL);
}

static void note_use(void) {
    worker.used_at = clock_monotonic_ms();
    watch_after(&worker.tidying, TIDY_MS, tidy, NULL);
}

static void on_incoming(void *unused) {
    AUTO_CLOSE int fd = accept4(worker.listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    struct sockaddr_in aim;
    if (fd < 0 || getsockopt(fd, SOL_IP, SO_ORIGINAL_DST, &aim, &(socklen_t){sizeof aim}) < 0)
        return;
    note_use();
    struct address address = address_from_v4(&aim.sin_addr);
    int port = ntohs(aim.sin_port);
    if ((int64_t)connections_count() >= setting_int("gateway.max_connections")) {
        note_refusal(
            address_format(address).text, port,
            PATH("the sandbox already has %zu connections, which is its limit", connections_count()));
        return;
    }
    struct connection *connection = connection_new(TAKE_FD(fd), address, port);
    if (port == DNS_PORT)
        lookups_serve_stream(connection);
    else
        opening_start(connection);
    connection_pump(connection);
}

static void on_datagram(void *unused) {
    note_use();
    lookups_serve_datagram(worker.datagrams);
}

/* Nothing is read from the guest before the first. */
static void on_policy(void *unused) {
    watch_fd(&worker.accepting, worker.listener, EV_READ, on_incoming, NULL);
    watch_fd(&worker.receiving, worker.datagrams, EV_READ, on_datagram, NULL);
    connections_review();
}

static int confine(struct error *err) {
    rlim_t files = 2 * setting_int("gateway.max_connections") + SPARE_FILES;
    (void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){files, files});
    (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
#ifndef __SANITIZE_ADDRESS__
    /* The sanitizers need the address space, and a place for their reports. */
    rlim_t memory = setting_int("gateway.worker_memory_mib") * MIB;
    AUTO_CLOSE int nowhere = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (setrlimit(RLIMIT_AS, &(struct rlimit){memory, memory}) < 0 || dup2(nowhere, STDOUT_FILENO) < 0 ||
        dup2(nowhere, STDERR_FILENO) < 0)
        return error_errno(err, "cannot limit a worker");
#endif
    return filter_enter(filter, err);
}

void worker_run(int control, int listener, int datagrams) {
    worker.listener = listener;
    worker.datagrams = datagrams;
    json_wipe_on_free();
    event_set_mem_functions(malloc, realloc, free_wiping);
    ask_start(control, on_policy, leases_forget);
    note_use();
    if (confine(&(struct error){0}) == 0)
        loop_run();
    _exit(EXIT_FAILURE);
}
