#include "warm.h"

#include <utlist.h>

#include "base/clock.h"
#include "base/log.h"
#include "model/spec.h"
#include "node.h"
#include "service/service.h"
#include "settings/settings.h"
#include "supply.h"

/* The emulator translates code as it first runs. This has it translate what starting a command takes. */
#define EXERCISE "/bin/true"

enum {
    QUIET_MS = 40,
    /* On a node that is never quiet, the pool still fills. */
    PATIENCE_MS = 500,
    RETRY_MS = 2000,
    FAILURES_TO_REPORT = 3,
};

struct spare {
    struct vm *vm;
    bool ready;
    struct spare *prev, *next;
};

static struct {
    Berth__NodePlan *plan;
    struct want base;
    /* Oldest first; only the last can be unready. */
    struct spare *spares;
    struct watch timer;
    int64_t live_work_at, wanted_since;
    int failures;
} pool;

static void refill(void *ctx);

static struct vm *take(struct spare *spare) {
    struct vm *vm = spare->vm;
    DL_DELETE(pool.spares, spare);
    free(spare);
    return vm;
}

static void on_lost(void *spare, const struct error *err) {
    log_warning("lost a warm VM: %s", err->message);
    if (++pool.failures == FAILURES_TO_REPORT)
        service_trouble(err);
    vm_destroy(take(spare), NULL, NULL, NULL);
    watch_after(&pool.timer, pool.failures > 1 ? RETRY_MS : 0, refill, NULL);
}

static void on_exercised(void *spare, const struct error *err) {
    if (err) {
        on_lost(spare, err);
        return;
    }
    ((struct spare *)spare)->ready = true;
    pool.failures = 0;
    log_debug("a warm VM is ready");
    refill(NULL);
}

static void on_configured(void *spare, const struct error *err) {
    if (err)
        on_lost(spare, err);
    else
        vm_exercise(((struct spare *)spare)->vm, EXERCISE, on_exercised);
}

static void on_loaded(void *spare) {
    Berth__Guest__Configure identity = BERTH__GUEST__CONFIGURE__INIT;
    identity.hostname = "warm";
    vm_configure(((struct spare *)spare)->vm, &identity, GUEST_TIMEOUT_MS, on_configured);
}

static void on_base(void *ctx, const struct error *err) {

    if (err)
        service_trouble(err);
    watch_after(&pool.timer, err ? RETRY_MS : 0, refill, NULL);
}

static void refill(void *ctx) {
    static const struct vm_owner OWNER = {on_loaded, on_lost};
    if (pool.base.supply)
        return;
    /* Asked for anew each time, in case it has been removed from the pool's directory. */
    want_done(&pool.base);
    if (!want_base(&pool.base, pool.plan->template_digest, pool.plan->resources, on_base, NULL))
        return;
    while (pool.spares && pool.spares->vm->image != pool.base.image)
        vm_destroy(take(pool.spares), NULL, NULL, NULL);
    if (pool.spares && !pool.spares->prev->ready)
        return;
    struct spare *spare;
    int64_t count, now = clock_monotonic_ms();
    DL_COUNT(pool.spares, spare, count);
    if (count >= setting_int("node.pool_size")) {
        service_ready();
        return;
    }
    if (node_check_pressure(&(struct error){0}) < 0) {
        service_ready();
        watch_after(&pool.timer, RETRY_MS, refill, NULL);
        return;
    }

    pool.wanted_since = pool.wanted_since ?: now;
    int64_t wait = MIN(pool.live_work_at + QUIET_MS, pool.wanted_since + PATIENCE_MS) - now;
    if (wait > 0) {
        watch_after(&pool.timer, wait, refill, NULL);
        return;
    }
    pool.wanted_since = 0;
    spare = NEW(struct spare);
    spare->vm = vm_load(pool.base.image, true, &OWNER, spare);
    DL_APPEND(pool.spares, spare);
}

void warm_follow(const Berth__NodePlan *plan) {
    if (!digest_valid(plan->template_digest) || resources_check(plan->resources, &(struct error){0}) < 0) {
        service_ready();
        return;
    }
    if (pool.plan && streq(pool.plan->template_digest, plan->template_digest) &&
        resources_equal(pool.plan->resources, plan->resources))
        return;
    while (pool.spares)
        vm_destroy(take(pool.spares), NULL, NULL, NULL);
    want_done(&pool.base);
    pb_free(pool.plan);
    pool.plan = pb_copy(&plan->base);
    refill(NULL);
}

struct vm *warm_claim(const struct image *base, const struct vm_owner *owner, void *ctx) {
    if (pool.base.image && !*pool.base.image->recipe.text)
        watch_after(&pool.timer, QUIET_MS, refill, NULL);
    if (!pool.spares || pool.spares->vm->image != base)
        return NULL;
    struct vm *vm = take(pool.spares);
    vm_hand_over(vm, owner, ctx);
    watch_after(&pool.timer, QUIET_MS, refill, NULL);
    return vm;
}

void warm_note_live_work(void) {
    pool.live_work_at = clock_monotonic_ms();
}
