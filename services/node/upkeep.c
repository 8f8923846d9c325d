#include "upkeep.h"

#include "base/clock.h"
#include "base/text.h"
#include "model/policy.h"
#include "node.h"
#include "retention.h"
#include "save.h"

enum {
    /* An attached stream shows itself once a tick. */
    IDLE_MIN_MS = 2 * STREAM_TICK_MS,
    /* Before it repeats a wish, as when the object store is away. */
    WISH_AGAIN_MS = 30000,
    RETRY_MS = 1000,
    STATS_MS = 10000,
    /* One that takes longer no longer holds up the others. */
    TURN_MS = 10000,
    /* Snapshots at an interval that are uploaded at once: fewer than berth-volume can take, so suspends get
     * through. */
    DURABLES_AT_ONCE = 2,
    /* For a wish to be granted. */
    GRANT_MS = 3000,
    DISKS_PER_TIER = 4,
    FULLS_PER_TIER = 2,
    /* So that a step of the host's clock is noticed. */
    PLAN_MAX_MS = 60000,
};

/* The sandbox that last began to capture a rolling snapshot. */
static struct id roller;
static int64_t roller_began_at;

/* Those that last wished for a durable one. */
static struct wisher {
    struct id sandbox_id;
    int64_t wished_at;
} wishers[DURABLES_AT_ONCE];

/* One whose snapshot is neither under way nor about to be; NULL if there is none. */
static struct wisher *free_wisher(void) {
    for (struct wisher *wisher = wishers; wisher < wishers + DURABLES_AT_ONCE; wisher++) {
        const struct sandbox *sandbox = sandbox_find(wisher->sandbox_id.text);
        if (!sandbox ||
            (!save_is_at_interval(sandbox->work) && clock_monotonic_ms() - wisher->wished_at > GRANT_MS))
            return wisher;
    }
    return NULL;
}

void upkeep_restart(struct sandbox *sandbox) {
    sandbox->last_disk = sandbox->last_full = sandbox->last_durable =
        (struct round){.at = clock_monotonic_ms()};
    sandbox->idle_wished_at = 0;
}

void upkeep_note_durable(struct sandbox *sandbox) {
    sandbox->last_durable = (struct round){clock_monotonic_ms(), sandbox->wished_mark};
    for (struct wisher *wisher = wishers; wisher < wishers + DURABLES_AT_ONCE; wisher++)
        if (streq(wisher->sandbox_id.text, sandbox->id.text))
            *wisher = (struct wisher){0};
}

/* ---- Idleness ---- */

static int64_t until_idle(const struct sandbox *sandbox) {
    int64_t limit = sandbox->policy.idle_timeout_ms;
    if (limit == NEVER || (sandbox->state == STATE(PAUSED) && sandbox->policy.idle_action == FATE(PAUSE)))
        return INT64_MAX;
    return MAX(limit, IDLE_MIN_MS) - (clock_now() - sandbox->vm->active_at) / 1000;
}

bool upkeep_is_idle(const struct sandbox *sandbox) {
    return until_idle(sandbox) <= 0;
}

static int64_t until_idle_wish(const struct sandbox *sandbox) {
    int64_t idle = until_idle(sandbox), since = (clock_now() - sandbox->idle_wished_at) / 1000;
    return sandbox->idle_wished_at > sandbox->vm->active_at ? MAX(idle, WISH_AGAIN_MS - since) : idle;
}

/* ---- Rolling snapshots ---- */

static int64_t interval_of(const struct sandbox *sandbox, const struct round *round) {
    if (round == &sandbox->last_durable)
        return sandbox->policy.durable_interval_ms ?: node.durable_interval_ms;
    return round == &sandbox->last_disk ? sandbox->policy.disk_interval_ms : sandbox->policy.full_interval_ms;
}

static void repeat_round(const struct sandbox *sandbox, struct round *round, int64_t after_ms) {
    int64_t interval = interval_of(sandbox, round);
    round->at = clock_monotonic_ms() + MIN(after_ms, interval) - interval;
}

static int64_t until_round(const struct sandbox *sandbox, const struct round *round) {
    int64_t interval = interval_of(sandbox, round);
    return interval == NEVER ? INT64_MAX : round->at + interval - clock_monotonic_ms();
}

static void on_stats(void *arg, const struct error *err) {
    struct sandbox *sandbox = arg;
    const Berth__Guest__Response *response = sandbox->vm->response;
    /* A guest that does not answer may be the very one that is worth saving. */
    bool known = !err && response->kind_case == BERTH__GUEST__RESPONSE__KIND_STATS;
    sandbox->work->mark.cpu_us = known ? response->stats->cpu_us : (uint64_t)clock_now();
    work_resume(sandbox, NULL);
}

static void ask_guest(struct work *work) {
    work->mark.active_at = work->sandbox->vm->active_at;
    work->mark.cpu_us = work->round->mark.cpu_us;
    work->mark.paused = work->sandbox->state != STATE(RUNNING);
    if (work->sandbox->state == STATE(RUNNING))
        vm_call(work->sandbox->vm, GUEST_REQUEST(STATS, stats, PB_EMPTY), STATS_MS, on_stats);
    else
        work_next(work, NULL);
}

static void skip_if_unused(struct work *work) {
    const struct mark *last = &work->round->mark;
    /* A frozen guest cannot say whether it ran between the last snapshot and its pause. */
    if (work->mark.cpu_us == last->cpu_us && work->mark.active_at == last->active_at &&
        work->mark.paused == last->paused)
        work_skip_rest(work);
    else
        work_next(work, NULL);
}

static void skip_if_unwritten(struct work *work) {
    struct stat disk = {0};
    (void)stat(POOL_PATH(POOL_VMS, work->sandbox->vm->id.text, POOL_DISK), &disk);
    work->mark.written_at = disk.st_mtim.tv_sec * INT64_C(1000000000) + disk.st_mtim.tv_nsec;
    if (work->mark.written_at != work->round->mark.written_at || work->outcome.unflushed) {
        work_next(work, NULL);
        return;
    }
    work->round->mark = work->mark;
    work_skip_rest(work);
}

static void thin(struct sandbox *sandbox, Berth__Kind kind, int64_t interval_ms) {
    size_t count = 0;
    IMAGE_FOREACH (image)
        count++;
    AUTO_FREE struct image **series = xcalloc(count + 1, sizeof(void *));
    AUTO_FREE int64_t *times = xcalloc(count + 1, sizeof *times);
    AUTO_FREE bool *keep = xcalloc(count + 1, sizeof *keep);
    count = 0;
    IMAGE_FOREACH (image) {
        if (sandbox_owns(sandbox, image) && image->about->origin == ORIGIN(ROLLING) &&
            image->about->kind == kind) {
            series[count] = image;
            times[count++] = image->about->created_at / 1000;
        }
    }
    retention_choose(times, count, interval_ms, kind == KIND(FULL) ? FULLS_PER_TIER : DISKS_PER_TIER, keep);
    for (size_t i = 0; i < count; i++)
        if (!keep[i])
            image_set_tenure(series[i], TENURE(PASSING));
}

static void on_captured(void *arg, struct image *image, const struct error *err) {
    struct work *work = arg;
    struct sandbox *sandbox = work->sandbox;
    if ((work->image = image)) {

        if (image->about->kind == KIND(FULL))
            sandbox_set_resume_point(sandbox, image_hold(image));
        thin(sandbox, image->about->kind, interval_of(sandbox, work->round));
        work->round->mark = work->mark;
        work->quiet = false;
    }
    work_next(work, err);
}

static void capture(struct work *work) {
    struct sandbox *sandbox = work->sandbox;
    const struct sandbox *other = sandbox_find(roller.text);
    if (other && other->work && other->work->round && other->work->capture &&
        clock_monotonic_ms() - roller_began_at < TURN_MS) {
        repeat_round(sandbox, work->round, RETRY_MS);
        work_skip_rest(work);
        return;
    }
    roller = sandbox->id;
    roller_began_at = clock_monotonic_ms();
    save_capture(work, id_new(SNAPSHOT_ID_PREFIX).text,
                 work->round == &sandbox->last_full ? KIND(FULL) : KIND(DISK), ORIGIN(ROLLING), TENURE(OWNED),
                 on_captured);
}

/* The scheduler passes a wish over while it is busy with the sandbox, and an upload can fail. */
static void wish_durable(struct work *work) {
    struct wisher *wisher = free_wisher();
    repeat_round(work->sandbox, work->round, wisher ? WISH_AGAIN_MS : RETRY_MS);
    if (!wisher) {
        work_skip_rest(work);
        return;
    }
    *wisher = (struct wisher){work->sandbox->id, clock_monotonic_ms()};
    work->sandbox->wished_mark = work->mark;
    work->wish = BERTH__WISH__WISH_DURABLE;
    work_next(work, NULL);
}

static void begin_round(struct sandbox *sandbox, struct round *round) {
    static stage_fn *const DISK[] = {ask_guest,         skip_if_unused, stage_flush,
                                     skip_if_unwritten, capture,        NULL};
    static stage_fn *const FULL[] = {ask_guest, skip_if_unused, stage_flush, capture, NULL};
    static stage_fn *const DURABLE[] = {ask_guest, skip_if_unused, wish_durable, NULL};
    round->at = clock_monotonic_ms();
    bool is_durable = round == &sandbox->last_durable;
    if (is_durable ? !free_wisher() : pool_is_tight()) {
        if (is_durable)
            repeat_round(sandbox, round, RETRY_MS);
        upkeep_plan(sandbox);
        return;
    }
    struct work *work = work_new(sandbox, NULL,
                                 round == &sandbox->last_disk   ? DISK
                                 : round == &sandbox->last_full ? FULL
                                                                : DURABLE);
    work->round = round;
    work->quiet = true;
    work_next(work, NULL);
}

/* ---- The timer ---- */

static struct round *next_round(struct sandbox *sandbox) {
    struct round *rounds[] = {&sandbox->last_full, &sandbox->last_disk, &sandbox->last_durable},
                 *first = rounds[0];
    for (size_t i = 1; i < COUNT(rounds); i++)
        first = until_round(sandbox, rounds[i]) < until_round(sandbox, first) ? rounds[i] : first;
    return first;
}

static void on_due(void *arg) {
    struct sandbox *sandbox = arg;
    struct round *round = next_round(sandbox);
    if (sandbox->unrecorded) {
        work_next(work_new(sandbox, NULL, NO_STAGES), NULL);
    } else if (until_idle_wish(sandbox) <= 0) {
        sandbox->idle_wished_at = clock_now();
        sandbox_report(sandbox, BERTH__WISH__WISH_IDLE);
        upkeep_plan(sandbox);
    } else if (until_round(sandbox, round) > 0) {
        upkeep_plan(sandbox);

    } else {
        begin_round(sandbox, round);
    }
}

void upkeep_plan(struct sandbox *sandbox) {
    if (sandbox->unrecorded)
        watch_after(&sandbox->timer, RETRY_MS, on_due, sandbox);
    if (sandbox->unrecorded || !lifecycle_holds_vm(sandbox->state))
        return;
    int64_t idle = until_idle_wish(sandbox), round = until_round(sandbox, next_round(sandbox));
    watch_after(&sandbox->timer, MAX(MIN(MIN(idle, round), PLAN_MAX_MS), 0), on_due, sandbox);
}
