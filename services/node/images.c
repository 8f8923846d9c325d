#include "images.h"

#include <utlist.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/pb.h"
#include "base/text.h"
#include "base/workers.h"
#include "model/spec.h"
#include "settings/settings.h"

enum {
    /* Whoever asked for the image is served first. */
    FLUSH_AFTER_MS = 3000,
    REVIEW_MS = 1000,
    CHORES_MAX = 1 << 20
};

static const char *const FILES[] = {POOL_DISK, POOL_MEMORY, POOL_STATE, POOL_CHANGED};

static struct {
    struct image *all;
    /* One thread, so that an image's record is written and removed in the order of the loop's decisions. */
    struct workers *keeper;
    size_t removing;
    struct watch review;
    char *boot_id;
    void (*pruned)(const char *sandbox_id);
} images;

struct image *images_all(void) {
    return images.all;
}

/* ---- Files ---- */

struct chore {
    struct id name;
    /* None for a removal. */
    struct bytes record;
    bool flush;
};

static struct bytes pack_record(const struct image *image) {
    Berth__ImageRecord record = BERTH__IMAGE_RECORD__INIT;
    record.format = RECORD_FORMAT;
    record.image = image->about;
    record.tenure = image->tenure;
    record.recipe = (char *)image->recipe.text;
    record.unflushed_in = image->flushed ? "" : images.boot_id;
    return pb_pack(&record.base);
}

static int remove_files(const char *name, struct error *err) {
    /* The record first, so that a crash cannot leave half an image. */
    (void)unlink(POOL_PATH(POOL_IMAGES, name, POOL_RECORD));
    if (tree_remove(POOL_PATH(POOL_IMAGES, name, ""), err) < 0)
        return err->code;
    pool_reclaim(POOL_IMAGES);
    return 0;
}

static int do_chore(void *arg, struct error *err) {
    const struct chore *chore = arg;
    if (!chore->record.data)
        return remove_files(chore->name.text, err);
    for (size_t i = 0; chore->flush && i < COUNT(FILES); i++)
        if (file_sync(POOL_PATH(POOL_IMAGES, chore->name.text, FILES[i]), err) < 0)
            return err->code;
    return file_replace(POOL_PATH(POOL_IMAGES, chore->name.text, POOL_RECORD), chore->record.data,
                        chore->record.size, 0444, chore->flush, err);
}

static void review(void *ctx);

static void on_chore_done(void *arg, const struct error *err) {
    AUTO_FREE struct chore *chore = arg;
    if (err)
        log_warning("%s", err->message);
    if (!chore->record.data && --images.removing == 0)
        watch_after(&images.review, 0, review, NULL);
    bytes_done(&chore->record);
}

static void queue_chore(struct chore chore) {
    images.removing += !chore.record.data;
    workers_run(images.keeper, do_chore, on_chore_done, xmemdup(&chore, sizeof chore));
}

static void rewrite_record(const struct image *image) {
    queue_chore((struct chore){image->name, pack_record(image), image->flushed});
}

static void on_flush_due(void *arg) {
    struct image *image = arg;
    image->flushed = true;
    rewrite_record(image);
}

struct id image_draft_name(const Berth__Image *about) {
    struct id name = id_from(about->id);
    if (about->origin != ORIGIN(BASE))
        FORMAT(name.text, "%.50s_%.8s", about->id, id_new("").text);
    return name;
}

int image_draft_make(const char *name, mode_t mode, struct error *err) {
    if (dir_make(POOL_PATH(POOL_IMAGES, name, ""), 0755, err) < 0)
        return err->code;
    for (size_t i = 0; i < COUNT(FILES); i++) {
        AUTO_CLOSE int fd =
            open(POOL_PATH(POOL_IMAGES, name, FILES[i]), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (fd < 0 || fchmod(fd, mode) < 0)
            return error_errno(err, "cannot create a snapshot's files");
    }
    return 0;
}

/* Its owner is about to be told that it exists, and there is no other copy. */
static bool is_flushed_at_once(const Berth__Image *about, Berth__Tenure tenure) {
    return tenure == TENURE(OWNED) && about->origin != ORIGIN(ROLLING);
}

int image_draft_seal(const char *name, const Berth__Image *about, Berth__Tenure tenure, struct error *err) {
    for (size_t i = 0; i < COUNT(FILES); i++)
        if (chmod(POOL_PATH(POOL_IMAGES, name, FILES[i]), 0444) < 0)
            return error_errno(err, "cannot seal a snapshot's files");
    struct image image = {
        .about = (Berth__Image *)about, .tenure = tenure, .flushed = is_flushed_at_once(about, tenure)};
    AUTO_BYTES struct bytes record = pack_record(&image);
    return do_chore(&(struct chore){id_from(name), record, image.flushed}, err);
}

void image_draft_abandon(const char *name) {
    queue_chore((struct chore){id_from(name)});
}

/* ---- Holds ---- */

static bool is_there(const struct image *image) {
    return access(POOL_PATH(POOL_IMAGES, image->name.text, POOL_RECORD), F_OK) == 0;
}

/* It can no longer be found, and goes with its last hold. */
static void disown(struct image *image) {
    if (*image->about->id)
        image->about->id[0] = '\0';
    image->recipe = id_from("");
    image->tenure = TENURE(PASSING);
}

struct image *image_hold(struct image *image) {
    if (image)
        image->holds++;
    return image;
}

/* One that has been removed behind the node's back is forgotten, and made or fetched again. */
static struct image *hold_if_there(struct image *image) {
    if (!image || is_there(image))
        return image_hold(image);
    disown(image);
    return NULL;
}

#define FIND(condition)                                                                                      \
    ({                                                                                                       \
        struct image *image = images.all;                                                                    \
        while (image && !(condition))                                                                        \
            image = image->next;                                                                             \
        image;                                                                                               \
    })

struct image *image_hold_id(const char *id) {
    return *id ? hold_if_there(FIND(streq(image->about->id, id))) : NULL;
}

struct image *image_hold_name(const char *name) {
    return image_hold(FIND(streq(image->name.text, name)));
}

struct image *image_hold_recipe(const char *recipe) {
    return hold_if_there(FIND(streq(image->recipe.text, recipe)));
}

void image_release(struct image **held) {
    struct image *image = TAKE(*held);
    if (!image || --image->holds > 0)
        return;
    image->released_at = clock_monotonic_ms();
    watch_after(&images.review, 0, review, NULL);
}

void image_set_tenure(struct image *image, Berth__Tenure tenure) {
    if (TAKE_AS(image->tenure, tenure) == tenure)
        return;
    rewrite_record(image);
    watch_after(&images.review, 0, review, NULL);
}

static struct image *insert(const char *name, const Berth__Image *about) {
    struct image *image = NEW(struct image);
    *image = (struct image){.name = id_from(name), .about = pb_copy(&about->base)};
    DL_APPEND(images.all, image);
    return image;
}

struct image *image_add(const char *name, const Berth__Image *about, Berth__Tenure tenure) {
    struct image *old = FIND(streq(image->about->id, about->id));
    if (old) {
        disown(old);
        rewrite_record(old);
    }
    struct image *image = insert(name, about);
    image->base = image_hold_name(about->base_id);
    image->tenure = tenure;
    image->flushed = is_flushed_at_once(about, tenure);
    if (!image->flushed)
        watch_after(&image->flush_timer, FLUSH_AFTER_MS, on_flush_due, image);
    return image_hold(image);
}

/* ---- Removing ---- */

static void drop(struct image *image) {
    DL_DELETE(images.all, image);
    watch_stop(&image->flush_timer);
    image_release(&image->base);
    image_draft_abandon(image->name.text);
    pb_free(image->about);
    free(image);
}

/* The idle images of one sort: how many there are, and the one that should go first. */
struct idle {
    int64_t count;
    struct image *first;
};

static void count_idle(struct idle *idle, struct image *image) {
    idle->count++;
    if (!idle->first || (image->tenure == TENURE(CACHED) && image->released_at < idle->first->released_at))
        idle->first = image;
}

/* The scheduler discards a fork's image, unless the bus loses that message. */
static bool is_forgotten_fork(const struct image *image) {
    return image->tenure == TENURE(FORK) &&
           (clock_now() - image->about->created_at) / 1000 > QUEUE_TIMEOUT_MS_MAX + HOUR_MS;
}

/* Removes one image a time for want of room, and comes back when that is done. */
static void review(void *ctx) {
    struct idle bases = {0}, copies = {0}, rolling = {0};
    struct image *image, *next;
    watch_after(&images.review, REVIEW_MS, review, NULL);
    DL_FOREACH_SAFE (images.all, image, next) {
        if (image->holds)
            continue;
        if (image->tenure == TENURE(PASSING) || is_forgotten_fork(image))
            drop(image);
        else if (image->tenure == TENURE(CACHED))
            count_idle(*image->recipe.text ? &bases : &copies, image);
        else if (image->about->origin == ORIGIN(ROLLING))
            count_idle(&rolling, image);
    }
    bool tight = !images.removing && (copies.first || bases.first || rolling.first) && pool_is_tight();
    if (bases.first && ((tight && !copies.first) || bases.count > setting_int("node.max_idle_bases")))
        drop(bases.first);
    if (copies.first && (tight || copies.count > setting_int("node.max_cached_snapshots"))) {
        drop(copies.first);
    } else if (tight && bases.count == 0 && rolling.first) {
        struct id sandbox_id = id_from(rolling.first->about->sandbox_id);
        log_info("pruning %s, since the pool is running low", rolling.first->about->id);
        drop(rolling.first);
        images.pruned(sandbox_id.text);
    }
}

/* ---- After a restart ---- */

static int by_age(const struct image *a, const struct image *b) {
    return (a->about->created_at > b->about->created_at) - (a->about->created_at < b->about->created_at);
}

static int recover(const char *name, struct error *err) {
    AUTO_PB Berth__ImageRecord *record = NULL;
    int r = image_record_read(name, &record, err);
    if (r < 0 && r != -ENOENT && r != -EBADMSG)
        return r;
    if (!record || (*record->unflushed_in && !streq(record->unflushed_in, images.boot_id))) {
        image_draft_abandon(name);
        return 0;
    }
    struct image *image = insert(name, record->image);
    image->tenure = record->tenure;
    image->recipe = id_from(record->recipe);
    image->flushed = !*record->unflushed_in;
    if (!image->flushed)
        watch_after(&image->flush_timer, FLUSH_AFTER_MS, on_flush_due, image);
    return 0;
}

int images_recover(void (*pruned)(const char *sandbox_id), struct error *err) {
    images.keeper = workers_new(1, CHORES_MAX);
    images.pruned = pruned;
    images.boot_id = file_read_line("/proc/sys/kernel/random/boot_id");
    AUTO_DIR DIR *dir = opendir(POOL_PATH(POOL_IMAGES, "", ""));
    if (!dir || !images.boot_id)
        return error_errno(err, "cannot read %s",
                           dir ? "the host's boot id" : POOL_PATH(POOL_IMAGES, "", ""));
    DIR_FOREACH (entry, dir)
        if (image_name_valid(entry->d_name) && recover(entry->d_name, err) < 0)
            return err->code;
    DL_SORT(images.all, by_age);
    IMAGE_FOREACH (image) {
        image->base = image_hold_name(image->about->base_id);
        /* One that was taken again under its id, and is still here because a VM maps it. */
        for (const struct image *newer = image->next; newer; newer = newer->next)
            if (streq(newer->about->id, image->about->id))
                disown(image);
    }
    watch_after(&images.review, 0, review, NULL);
    return 0;
}
