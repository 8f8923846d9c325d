#include "warm.h"

#include <utlist.h>

#include "base/clock.h"
#include "base/log.h"
#include "model/spec.h"
#include "model/template.h"
#include "node.h"
#include "service/service.h"
#include "settings/settings.h"
#include "shares.h"
#include "supply.h"

/* The emulator translates code as it first runs. This has it translate what starting a command takes. */
#define EXERCISE "/bin/true"

enum {
    QUIET_MS = 40,
    /* On a node that is never quiet, the pools still fill. */
    PATIENCE_MS = 500,
    RETRY_MS = 2000,
    FAILURES_TO_REPORT = 3,
    POOLS_MAX = 256,
    CREATES_KEPT = CREATES_PER_SPARE * DEMAND_SPARES_MAX,
};

struct spare {
    struct pool *pool;
    struct vm *vm;
    bool ready;
    struct spare *prev, *next;
};

struct pool {
    struct id key;
    Berth__Load *load;
    bool is_default;
    struct share share;
    /* When its last creates came, in a ring. */
    int64_t created_at[CREATES_KEPT];
    size_t creates;
    struct want source;
    /* Oldest first; only the last can be unready. */
    struct spare *spares;
    int failures;
    int64_t retry_at;
    struct pool *prev, *next;
};

static struct {
    struct pool *pools;
    struct watch timer;
    int64_t live_work_at, wanted_since;
} warm;

static void refill(void *ctx);

/* ---- One VM ---- */

static struct vm *take(struct spare *spare) {
    struct vm *vm = spare->vm;
    DL_DELETE(spare->pool->spares, spare);
    free(spare);
    return vm;
}

static bool waits_frozen(const struct pool *pool) {
    return pool->load->stored || template_starts(pool->load->spec->config);
}

/* A template of someone's own may fail for good, and each try is a boot. */
static void back_off(struct pool *pool) {
    pool->failures++;
    int64_t wait =
        pool->is_default ? (pool->failures > 1) * RETRY_MS : (int64_t)RETRY_MS << MIN(pool->failures, 8);
    pool->retry_at = clock_monotonic_ms() + wait;
    watch_after(&warm.timer, 0, refill, NULL);
}

static void on_lost(void *spare, const struct error *err) {
    struct pool *pool = ((struct spare *)spare)->pool;
    log_warning("lost a warm VM: %s", err->message);
    back_off(pool);
    if (pool->is_default && pool->failures == FAILURES_TO_REPORT)
        service_trouble(err);
    vm_destroy(take(spare), NULL, NULL, NULL);
}

static void on_ready(void *arg, const struct error *err) {
    struct spare *spare = arg;
    if (err) {
        on_lost(spare, err);
        return;
    }
    spare->ready = true;
    spare->pool->failures = 0;
    log_debug("a warm VM is ready");
    refill(NULL);
}

static void on_exercised(void *arg, const struct error *err) {
    struct spare *spare = arg;
    if (!err && waits_frozen(spare->pool))
        vm_freeze(spare->vm, on_ready, spare);
    else
        on_ready(spare, err);
}

static void on_configured(void *spare, const struct error *err) {
    if (err)
        on_lost(spare, err);
    else
        vm_exercise(((struct spare *)spare)->vm, EXERCISE, on_exercised);
}

/* A snapshot's programs should get no further than they must. */
static void on_loaded(void *arg) {
    struct spare *spare = arg;
    Berth__Guest__Configure identity = BERTH__GUEST__CONFIGURE__INIT;
    /* As long as a sandbox's, so that the guest's files keep their sizes when it gets that. */
    struct hostname hostname = hostname_of(id_new("new_").text);
    identity.hostname = hostname.text;
    if (spare->pool->load->stored)
        on_exercised(spare, NULL);
    else
        vm_configure(spare->vm, &identity, GUEST_TIMEOUT_MS, on_configured);
}

/* ---- Pools ---- */

static struct pool *pool_for(const Berth__Load *load) {
    struct id key = stock_key(load->spec->template_digest, load->spec->resources, load->image_id);
    struct pool *pool;
    size_t count = 0;
    for (pool = warm.pools; pool; pool = pool->next, count++)
        if (streq(pool->key.text, key.text))
            return pool;
    if (count >= POOLS_MAX)
        return NULL;
    pool = NEW(struct pool);
    *pool = (struct pool){key, pb_copy(&load->base), .share.memory_mib = load->spec->resources->memory_mib};
    DL_APPEND(warm.pools, pool);
    return pool;
}

/* An image that its node may no longer keep has been deleted, or its key revoked. */
static int64_t recent_creates(struct pool *pool, int64_t now) {
    if (pool->source.image && pool->source.image->tenure != TENURE(CACHED))
        pool->creates = 0;
    int64_t count = 0;
    for (size_t i = 0; i < MIN(pool->creates, CREATES_KEPT); i++)
        count += now - pool->created_at[i] < setting_int("node.demand_window_s") * SECOND_MS;
    return count;
}

static int64_t size_of(const struct pool *pool) {
    struct spare *spare;
    int64_t count;
    DL_COUNT(pool->spares, spare, count);
    return count;
}

static void resize(int64_t now) {
    struct share *shares[POOLS_MAX];
    size_t count = 0;
    struct pool *pool, *next;
    DL_FOREACH (warm.pools, pool) {
        pool->share.creates = recent_creates(pool, now);
        /* The operator has said how many the default template gets, whatever the demand. */
        pool->share.creates *= !pool->is_default;
        shares[count++] = &pool->share;
    }
    shares_divide(shares, count, setting_int("node.pool_memory_mib") ?: node_memory_mib() / 4);
    DL_FOREACH_SAFE (warm.pools, pool, next) {
        if (pool->is_default)
            pool->share.granted = MAX(pool->share.granted, setting_int("node.pool_size"));
        while (size_of(pool) > pool->share.granted)
            vm_destroy(take(pool->spares->prev), NULL, NULL, NULL);
        if (pool->is_default || pool->share.granted)
            continue;
        want_done(&pool->source);
        if (!pool->share.planned && !pool->share.creates) {
            DL_DELETE(warm.pools, pool);
            pb_free(pool->load);
            free(pool);
        }
    }
}

static void on_source(void *arg, const struct error *err) {
    struct pool *pool = arg;
    if (err && pool->is_default)
        service_trouble(err);
    else if (err)
        log_warning("warm pool %s: %s", pool->key.text, err->message);
    if (err) {
        pool->creates = 0;
        back_off(pool);
        /* Unlike a VM that was lost, this would fail again at once. */
        pool->retry_at = MAX(pool->retry_at, clock_monotonic_ms() + RETRY_MS);
    }
    watch_after(&warm.timer, 0, refill, NULL);
}

/* Asked for anew each time, in case it has been removed from the node's directory. */
static bool has_source(struct pool *pool, int64_t now) {
    if (pool->source.supply || now < pool->retry_at || (!pool->is_default && !pool->share.granted))
        return false;
    want_done(&pool->source);
    if (!want_image(&pool->source, pool->load, on_source, pool))
        return false;
    while (pool->spares && pool->spares->vm->image != pool->source.image)
        vm_destroy(take(pool->spares), NULL, NULL, NULL);
    return true;
}

/* Each heartbeat comes here too, which is what retries after a failure and lets demand lapse. */
static void refill(void *ctx) {
    static const struct vm_owner OWNER = {on_loaded, on_lost};
    int64_t now = clock_monotonic_ms();
    struct pool *pool, *neediest = NULL;
    bool loading = false;
    resize(now);
    DL_FOREACH (warm.pools, pool) {
        bool usable = has_source(pool, now), unready = pool->spares && !pool->spares->prev->ready;
        loading |= unready;
        if (usable && size_of(pool) < pool->share.granted)
            neediest = neediest && size_of(neediest) <= size_of(pool) ? neediest : pool;
        else if (usable && pool->is_default && !unready)
            service_ready();
    }
    if (loading || !neediest)
        return;
    if (node_check_pressure(&(struct error){0}) < 0) {
        service_ready();
        return;
    }

    warm.wanted_since = warm.wanted_since ?: now;
    int64_t wait = MIN(warm.live_work_at + QUIET_MS, warm.wanted_since + PATIENCE_MS) - now;
    if (wait > 0) {
        watch_after(&warm.timer, wait, refill, NULL);
        return;
    }
    warm.wanted_since = 0;
    struct spare *spare = NEW(struct spare);
    *spare = (struct spare){neediest, vm_load(neediest->source.image, true, &OWNER, spare)};
    DL_APPEND(neediest->spares, spare);
}

void warm_follow(const Berth__NodePlan *plan) {
    struct pool *pool;
    DL_FOREACH (warm.pools, pool) {
        pool->is_default = false;
        pool->share.planned = 0;
        for (size_t i = 0; i < plan->n_revoked_organizations; i++)
            if (streq(pool->load->spec->organization_id, plan->revoked_organizations[i]))
                pool->creates = 0;
    }
    Berth__SandboxSpec spec = BERTH__SANDBOX_SPEC__INIT;
    spec.template_digest = plan->template_digest;
    spec.resources = plan->resources;
    Berth__Load load = BERTH__LOAD__INIT;
    load.spec = &spec;
    if (want_check(&load, &(struct error){0}) == 0 && (pool = pool_for(&load)))
        pool->is_default = true;
    else
        service_ready();
    for (size_t i = 0; i < plan->n_pools; i++)
        if (want_check(plan->pools[i]->load, &(struct error){0}) == 0 &&
            (pool = pool_for(plan->pools[i]->load)))
            pool->share.planned += MIN(plan->pools[i]->size, POOL_SIZE_MAX);
    refill(NULL);
}

struct vm *warm_claim(const struct image *image, const struct vm_owner *owner, void *ctx) {
    struct pool *pool;
    watch_after(&warm.timer, QUIET_MS, refill, NULL);
    DL_FOREACH (warm.pools, pool) {
        if (!pool->spares || pool->spares->vm->image != image || (waits_frozen(pool) && !pool->spares->ready))
            continue;
        struct vm *vm = take(pool->spares);
        vm_hand_over(vm, owner, ctx);
        return vm;
    }
    return NULL;
}

/* A fork's children, whose snapshot is on this node alone, come all at once and never again. */
void warm_note_create(const Berth__Load *load) {
    struct pool *pool = load->spec->bare || (*load->image_id && !load->stored) ? NULL : pool_for(load);
    if (pool)
        pool->created_at[pool->creates++ % CREATES_KEPT] = clock_monotonic_ms();
}

void warm_note_live_work(void) {
    warm.live_work_at = clock_monotonic_ms();
}

void warm_list(struct strings *keys) {
    for (const struct pool *pool = warm.pools; pool; pool = pool->next)
        for (const struct spare *spare = pool->spares; spare && spare->ready; spare = spare->next)
            strings_add(keys, "%s", pool->key.text);
}
