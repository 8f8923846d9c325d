/* The start and end that all services share. */
#pragma once

#include "base/loop.h"

/* A one-off job, run as `berth-NAME VERB ARGUMENTS...` in place of the service. */
struct service_verb {
    const char *name;
    const char *usage;
    int argument_count;
    int (*run)(char **arguments, struct error *err);
};

struct service {
    const char *name;
    /* Runs once settings and logging are set up. The event loop follows, until SIGTERM. */
    int (*start)(struct error *err);
    /* Ends with an entry that has no name. */
    const struct service_verb *verbs;
    /* Any other gives up all capabilities and takes a seccomp filter before it starts. */
    bool privileged;
    /* Runs before that filter is in place, and not for a verb. May be NULL. */
    int (*prepare)(struct error *err);
    /* More system calls for it, as in host/filter.h. May be NULL. */
    const char *calls;
    /* On the first SIGTERM: finishes what is under way, then calls loop_stop(). NULL stops at once. */
    task_fn *drain;
};

/* Takes --config FILE and --set KEY=VALUE. Returns the exit status. */
int service_main(const struct service *service, int argc, char **argv);

enum service_phase {
    SERVICE_STARTING,
    SERVICE_READY,
    SERVICE_STOPPING
};
enum service_phase service_phase(void);

/* Tell the supervisor, `berth up` or systemd, through $NOTIFY_SOCKET. */
void service_notify(const char *key, const char *value);
void service_ready(void);
void service_progress(const char *format, ...) PRINTF(1, 2);
/* A fault that keeps the service from becoming ready. It is logged too. */
void service_trouble(const struct error *err);

/* For such a fault that only the operator can mend: the process ends, with this status. */
#define SERVICE_EXIT_CANNOT_RUN 78
_Noreturn void service_give_up(const struct error *err);
