#include "bases.h"

#include <utlist.h>

#include "base/clock.h"
#include "base/log.h"
#include "base_build.h"
#include "model/spec.h"
#include "node.h"
#include "pool/pool.h"
#include "settings/settings.h"

/* A boot takes a whole core under emulation. */
enum {
    BUILDS_AT_ONCE = 2
};

enum base_state {
    BASE_WAITING,
    BASE_BUILDING,
    BASE_READY,
    BASE_REMOVING
};

struct base {
    struct id id;
    enum base_state state;
    char digest[80];
    Berth__Resources resources;
    struct base_hold *holds;
    int64_t released_at;
    struct base *prev, *next;
};

static struct base *bases;
static struct watch review_soon;

static void review(void *ctx);

static void schedule_review(void) {
    watch_after(&review_soon, 0, review, NULL);
}

static struct base *find_or_add(const char *id, enum base_state state) {
    struct base *base;
    DL_FOREACH (bases, base)
        if (streq(base->id.text, id))
            return base;
    base = NEW(struct base);
    *base = (struct base){.id = id_from(id), .state = state};
    DL_APPEND(bases, base);
    return base;
}

static void forget(struct base *base) {
    DL_DELETE(bases, base);
    free(base);
}

static struct base_hold *first_waiting(struct base *base) {
    struct base_hold *hold;
    DL_FOREACH (base->holds, hold)
        if (hold->done)
            break;
    return hold;
}

static void on_built(void *arg, const struct error *err) {
    struct base *base = arg;
    base->state = err ? BASE_WAITING : BASE_READY;
    base->released_at = clock_monotonic_ms();
    for (struct base_hold *hold; (hold = first_waiting(base));) {
        done_fn *done = TAKE(hold->done);
        if (err)
            base_release(hold);
        done(hold->ctx, err);
    }
    schedule_review();
}

/* It first loses its name, so that a crash cannot leave half a base. A nameless VM is cleared at start. */
static int remove_files(void *arg, struct error *err) {
    struct path trash = pool_path(POOL_VMS, id_new(VM_ID_PREFIX).text, "");
    if (rename(POOL_PATH(POOL_BASES, ((struct base *)arg)->id.text, ""), trash.text) < 0 && errno != ENOENT)
        return error_errno(err, "cannot remove a base snapshot");
    return tree_remove(trash.text, err);
}

static void on_removed(void *arg, const struct error *err) {
    if (err)
        log_warning("%s", err->message);
    ((struct base *)arg)->state = BASE_WAITING;
    schedule_review();
}

/* Starts the builds that are due, and removes the longest idle base if there are too many. */
static void review(void *ctx) {
    struct base *base, *next, *oldest = NULL;
    int64_t building = 0, idle = 0;
    DL_FOREACH (bases, base)
        building += base->state == BASE_BUILDING;
    DL_FOREACH_SAFE (bases, base, next) {
        if (base->state == BASE_WAITING && !base->holds) {
            forget(base);
        } else if (base->state == BASE_WAITING && building < BUILDS_AT_ONCE) {
            building++;
            base->state = BASE_BUILDING;
            base_build(base->id.text, base->digest, &base->resources, on_built, base);
        } else if (base->state == BASE_READY && !base->holds) {
            idle++;
            oldest = !oldest || base->released_at < oldest->released_at ? base : oldest;
        }
    }
    if (oldest && idle > setting_int("node.max_idle_bases")) {
        oldest->state = BASE_REMOVING;
        workers_run(node.files, remove_files, on_removed, oldest);
    }
}

void bases_recover(void) {
    AUTO_DIR DIR *dir = opendir(POOL_PATH(POOL_BASES, "", ""));
    DIR_FOREACH (entry, dir)
        if (id_valid(entry->d_name, BASE_ID_PREFIX))
            (void)find_or_add(entry->d_name, BASE_READY);
}

static void attach(struct base_hold *hold, struct base *base) {
    assert(!hold->base);
    hold->base = base;
    DL_APPEND(base->holds, hold);
}

bool base_acquire(struct base_hold *hold, const char *template_digest, const Berth__Resources *resources,
                  done_fn *done, void *ctx) {
    AUTO_FREE char *recipe = xasprintf("%s %s %u %u %u", node.platform, template_digest, resources->vcpu,
                                       resources->memory_mib, resources->disk_mib);
    struct id id;
    FORMAT(id.text, BASE_ID_PREFIX "%.32s", sha256_to_hex(sha256(recipe, strlen(recipe))).text);
    struct base *base = find_or_add(id.text, BASE_WAITING);
    FORMAT(base->digest, "%s", template_digest);
    base->resources = resources_with_defaults(resources);
    attach(hold, base);
    if (base->state == BASE_READY)
        return true;
    hold->done = done;
    hold->ctx = ctx;
    schedule_review();
    return false;
}

void base_retain(struct base_hold *hold, const char *id) {
    struct base *base;
    DL_FOREACH (bases, base)
        if (streq(base->id.text, id))
            attach(hold, base);
}

void base_release(struct base_hold *hold) {
    struct base *base = TAKE(hold->base);
    if (!base)
        return;
    hold->done = NULL;
    DL_DELETE(base->holds, hold);
    base->released_at = clock_monotonic_ms();
    if (!base->holds)
        schedule_review();
}

const char *base_id(const struct base_hold *hold) {
    return hold->base->id.text;
}
