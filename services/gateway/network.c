#include "network.h"

#include <signal.h>
#include <sys/pidfd.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/pb.h"
#include "errands.h"
#include "nursery.h"
#include "json/network.h"

enum {
    /* The least time between two workers of one VM. */
    HATCH_GAP_MS = 250,
    ENFORCE_MS = 5000,
    ASK_MAX = 8192,
    SEND_BUFFER = 1 << 20
};

/* They are released within ENFORCE_MS of the first, one way or the other. */
struct waiter {
    task_fn *then;
    void *ctx;
    struct waiter *next;
};

static struct network *networks;

struct network *network_find(const char *vm_id) {
    struct network *network;
    HASH_FIND_STR(networks, vm_id, network);
    return network;
}

static void await_traffic(void *arg);

static void note_enforced(struct network *network) {
    struct waiter *waiters = TAKE(network->waiters), *waiter, *next;
    LL_FOREACH_SAFE(waiters, waiter, next) {
        waiter->then(waiter->ctx);
        free(waiter);
    }
}

/* `why` is NULL if it is no fault of the worker's. */
static void end_worker(struct network *network, const char *why) {
    if (why)
        log_warning("%s: its worker %s", network->sandbox_id.text, why);
    (void)pidfd_send_signal(network->pidfd, SIGKILL, NULL, 0);
    watch_stop(&network->on_control);
    close_at(&network->pidfd);
    close_at(&network->control);
    errands_abandon(network);
    note_enforced(network);
    watch_after(&network->timer, network->hatched_at + HATCH_GAP_MS - clock_monotonic_ms(), await_traffic,
                network);
}

void network_tell(struct network *network, const Berth__Gateway__Tell *tell, int fd) {
    AUTO_BYTES struct bytes packed = pb_pack(&tell->base);
    if (sock_send(network->control, packed.data, packed.size, &(struct sock_fds){{fd}, fd >= 0}) < 0)
        end_worker(network, "does not listen");
}

static void on_overdue(void *network) {
    end_worker(network, "did not take its policy in time");
}

static void send_change(struct network *network, bool of_policy) {
    Berth__Gateway__Tell tell = BERTH__GATEWAY__TELL__INIT;
    tell.serial = ++network->told;
    tell.kind_case = of_policy ? BERTH__GATEWAY__TELL__KIND_POLICY : BERTH__GATEWAY__TELL__KIND_FORGET;
    Berth__Empty nothing = BERTH__EMPTY__INIT;
    if (of_policy)
        tell.policy = (Berth__NetworkPolicy *)rulebook_for(network->policy).policy;
    else
        tell.forget = &nothing;
    if (!watch_active(&network->timer))
        watch_after(&network->timer, ENFORCE_MS, on_overdue, network);
    network_tell(network, &tell, -1);
}

static void dispatch_worker(void *arg) {
    struct network *network = arg;
    uint8_t buffer[ASK_MAX];
    AUTO(sock_fds_done) struct sock_fds fds = {0};
    ssize_t size = sock_receive(network->control, buffer, sizeof buffer, &fds);
    if (size == -EAGAIN)
        return;
    if (network->pidfd < 0 && fds.count == 1) {
        network->pidfd = TAKE_FD(fds.items[0]);
        send_change(network, true);
        return;
    }
    AUTO_PB Berth__Gateway__Ask *ask =
        size > 0 ? pb_unpack(&berth__gateway__ask__descriptor, buffer, size) : NULL;
    if (!ask) {
        end_worker(network, "has crashed");
    } else if (ask->kind_case == BERTH__GATEWAY__ASK__KIND_RETIRING) {
        end_worker(network, NULL);
    } else if (ask->kind_case != BERTH__GATEWAY__ASK__KIND_ENFORCED) {
        if (!errand_start(network, ask))
            end_worker(network, "broke the protocol");
    } else if (ask->enforced == network->told) {
        watch_stop(&network->timer);
        note_enforced(network);
    }
}

static void on_traffic(void *arg) {
    struct network *network = arg;
    struct error err;
    watch_stop(&network->on_listener);
    watch_stop(&network->on_datagrams);
    network->hatched_at = clock_monotonic_ms();
    int control = nursery_hatch(network->listener, network->datagrams, &err);
    if (control < 0) {
        log_warning("%s: %s", network->sandbox_id.text, err.message);
        end_worker(network, NULL);
        return;
    }
    network->control = control;
    (void)setsockopt(control, SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER}, sizeof(int));
    watch_fd(&network->on_control, control, EV_READ, dispatch_worker, network);
    watch_after(&network->timer, ENFORCE_MS, on_overdue, network);
}

static void await_traffic(void *arg) {
    struct network *network = arg;
    watch_fd(&network->on_listener, network->listener, EV_READ, on_traffic, network);
    watch_fd(&network->on_datagrams, network->datagrams, EV_READ, on_traffic, network);
}

struct network *network_add(const char *vm_id, const char *sandbox_id, struct sock_fds *fds) {
    struct network *network = NEW(struct network);
    *network = (struct network){id_from(vm_id),
                                id_from(sandbox_id),
                                .listener = TAKE_FD(fds->items[0]),
                                .datagrams = TAKE_FD(fds->items[1]),
                                .control = -1,
                                .pidfd = -1};
    HASH_ADD_STR(networks, vm_id.text, network);
    await_traffic(network);
    return network;
}

static void change(struct network *network, bool of_policy, task_fn *then, void *ctx) {
    struct waiter *waiter = xmemdup(&(struct waiter){then, ctx}, sizeof *waiter);
    LL_PREPEND(network->waiters, waiter);
    if (network->pidfd >= 0)
        send_change(network, of_policy);
    else
        note_enforced(network);
}

void network_set_policy(struct network *network, const Berth__NetworkPolicy *policy, task_fn *then,
                        void *ctx) {
    pb_free(TAKE_AS(network->policy, policy ? pb_copy(&policy->base) : NULL));
    memset(network->budget.recent, 0, sizeof network->budget.recent);
    change(network, true, then, ctx);
}

/* One waiter for several networks. */
struct gathering {
    struct waiter waiter;
    size_t awaited;
};

static void on_forgotten(void *arg) {
    struct gathering *gathering = arg;
    if (--gathering->awaited > 0)
        return;
    if (gathering->waiter.then)
        gathering->waiter.then(gathering->waiter.ctx);
    free(gathering);
}

void networks_forget(char *const *sandbox_ids, size_t count, task_fn *then, void *ctx) {
    struct gathering *gathering = xmemdup(&(struct gathering){{then, ctx}, 1}, sizeof *gathering);
    for (struct network *network = networks; network; network = network->hh.next) {
        bool is_meant = !sandbox_ids;
        for (size_t i = 0; sandbox_ids && i < count && network->pidfd >= 0 && !is_meant; i++)
            is_meant = streq(sandbox_ids[i], network->sandbox_id.text);
        gathering->awaited += is_meant;
        if (is_meant)
            change(network, false, on_forgotten, gathering);
    }
    on_forgotten(gathering);
}

void network_remove(struct network *network) {
    HASH_DEL(networks, network);
    end_worker(network, NULL);
    watch_stop(&network->timer);
    watch_stop(&network->on_listener);
    watch_stop(&network->on_datagrams);
    close_at(&network->listener);
    close_at(&network->datagrams);
    pb_free(network->policy);
    free(network);
}

void networks_remove_others(uint64_t epoch) {
    struct network *network, *next;
    HASH_ITER (hh, networks, network, next)
        if (network->epoch != epoch)
            network_remove(network);
}
