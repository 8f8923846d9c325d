/* guestd: PID 1 of every sandbox. If it exits the guest panics, so after boot no error ends it. */
#include <signal.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "boot.h"
#include "build_mounts.h"
#include "modules.h"
#include "port.h"
#include "process.h"
#include "shutdown.h"
#include "spawn.h"

int main(int argc, char **argv) {
    log_setup("guestd", "info", false);
    /* The kernel runs it as `modprobe -q -- NAME`. */
    if (getpid() != 1 && argc == 4 && streq(argv[2], "--"))
        return modules_load(argv[3], &(struct error){0}) < 0;
    if (getpid() != 1 && argc == 1 && streq(argv[0], TERMINAL_LEADER))
        terminal_lead();
    if (getpid() != 1 && argc >= 2 && streq(argv[1], BUILD_MOUNTS_COMMAND))
        return build_mounts_main(argc - 2, argv + 2);
    if (getpid() != 1) {
        log_error("guestd runs only as the first process of a guest");
        return 2;
    }
    allocator_tune();
    (void)signal(SIGPIPE, SIG_IGN);

    struct error err;
    if (boot_start(&err) < 0 || spawn_start(&err) < 0 || port_start(&err) < 0) {
        log_error("%s", err.message);
        return 1;
    }
    processes_start();
    shutdown_watch_signals();
    loop_run();
    return 1;
}
